"""Finds what an action's output depends on, by repeating it alone with one thing changed.

`workers.diagnosis.factors` does the same job for a compile, and by another method. A compile is
quick and its faults are mostly the heap's, so that search takes dozens of runs on many heaps. An
action of a whole build may be a link that takes minutes, so this one pins the heap and takes about
ten. Both take their variations and factors from `workers.model.conditions`.
"""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TypeVar

from bitcode.comparison import Clue, Comparison
from workers.model.conditions import DEFAULT_VARIATIONS, Factor, Variation
from workers.rebuild.blame import OTHER_DATE_NS, Suspect
from workers.rebuild.conditions import RebuildConditions
from workers.rebuild.runs import BuildRunner, Repeat, WatchedRun
from workers.trace.actions import Action

T = TypeVar("T")

_PINNED = RebuildConditions(pinned_clock=True, fixed_heap=True, random_seed=0)
_PINNED_DATE_NS = 1_577_836_800 * 10**9
_BY_CHANCE = (Factor.RANDOM, Factor.HEAP)
"""Two draws of these can give one output, so they get more tries."""
_TRIES = 6
_NOT_TRIED_ALONE = (Variation.FILE_DATES, Variation.INODE)
"""The trial of `time` redates the inputs too, and no trial can give them other inode numbers."""
_BY_CLUE = {Clue.DATE: Factor.TIME, Clue.OWNER: Factor.USER, Clue.UUID: Factor.RANDOM}


class FactorTrials:
    def __init__(
        self, runner: BuildRunner, run: WatchedRun, varied: RebuildConditions, seconds: float
    ) -> None:
        """`run` is the one whose inputs are used, and `varied` says what the other run changed."""
        self._runner, self._run = runner, run
        self._deadline = time.monotonic() + seconds
        variations = (DEFAULT_VARIATIONS | varied.variations).difference(_NOT_TRIED_ALONE)
        self._changes = {
            each.factor: replace(_PINNED, variations=frozenset({each}))
            for each in Variation
            if each in variations
        }
        self._changes[Factor.RANDOM] = replace(_PINNED, random_seed=1)
        self._changes[Factor.HEAP] = replace(_PINNED, fixed_heap=False, other_allocator=True)
        self.sources_of_words: list[list[str]] = []
        """The commands whose varying output reached the action's words."""

    def factors(self, suspect: Suspect, comparison: Comparison) -> list[Factor]:
        """Raises TimeoutError when the time is up."""
        action = suspect.action
        paths = [change.path for change in suspect.outputs]

        def outputs(run: WatchedRun) -> object:
            return [*map(run.digest_at, paths)]

        found = list(self._of_words(suspect)) if suspect.words_vary else []
        is_steady, own = self._search(action, outputs, tries=1 if found else _TRIES)
        clues = {clue for finding in comparison.findings for clue in finding.clues}
        hinted = [factor for clue, factor in _BY_CLUE.items() if clue in clues]
        if Factor.HEAP in own:  # Almost any change moves the heap, so the others need a clue too.
            own = [factor for factor in own if factor is Factor.HEAP or factor in hinted]
        if found or own:
            return list(dict.fromkeys([*found, *own]))
        # No trial found it. Trust the clues, since the files that an action writes get real dates.
        is_race = len(action.steps) > 1 or not is_steady
        return hinted or [Factor.RANDOM] * is_race

    def _of_words(self, suspect: Suspect) -> Iterator[Factor]:
        """Repeats the commands, such as `$(shell date)`, from which the words may have come."""
        if not (suspect.a and suspect.b):
            return
        text = _varying_text(suspect)
        for ancestor in suspect.a.ancestors():
            for step in ancestor.queries:
                query = Action([step], suspect.a.started)
                (output,) = self._try(query, [self._run.conditions], WatchedRun.log)
                if output and _may_be_in(output, text):
                    is_steady, factors = self._search(query, WatchedRun.log, tries=1)
                    if factors or not is_steady:
                        self.sources_of_words.append(step.words)
                        yield from factors or [Factor.RANDOM]

    def _search(
        self, action: Action, result: Callable[[WatchedRun], object], tries: int
    ) -> tuple[bool, list[Factor]]:
        """Says whether the result is steady with all pinned, and if so, what changes it."""
        pinned, again = self._try(action, [_PINNED, _PINNED], result)
        if pinned != again or pinned is None:
            return pinned == again, []
        results = self._try(action, [*self._changes.values()], result)
        found = [f for f, r in zip(self._changes, results, strict=True) if r not in (pinned, None)]
        for attempt in range(2, tries + 1):
            for factor in _BY_CHANCE if not found else ():
                how = self._changes[factor]
                how = replace(how, random_seed=attempt) if factor is Factor.RANDOM else how
                found += [factor] * (self._try(action, [how], result)[0] not in (pinned, None))
        if len(found) > 1 and any(r != pinned for r in self._try(action, [_PINNED] * 2, result)):
            return False, []
        return True, found

    def _try(
        self, action: Action, trials: list[RebuildConditions], result: Callable[[WatchedRun], T]
    ) -> list[T | None]:
        """Gives the result of each trial, or None where the action failed."""
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        repeats = [Repeat(self._run, action, how, date_ns=_date_of_inputs(how)) for how in trials]
        results: dict[int, T | None] = {}
        for repeat, run in self._runner.repeat(repeats, seconds):
            if run is None:
                raise TimeoutError
            results[id(repeat)] = result(run) if run.status == (action.status or 0) else None
            run.discard()
        return [results[id(repeat)] for repeat in repeats]


def _date_of_inputs(conditions: RebuildConditions) -> int | None:
    if not conditions.pinned_clock:
        return None
    return OTHER_DATE_NS if Variation.TIME in conditions.variations else _PINNED_DATE_NS


def _varying_text(suspect: Suspect) -> str:
    """Gives those of the first run's words and variables that the other lacks, or has moved."""
    a, b = (
        [text for step in side.steps for text in (*step.words, *step.variables.values())]
        for side in (suspect.a, suspect.b)
        if side
    )
    matches = SequenceMatcher(None, a, b).get_opcodes()
    return " ".join(text for tag, i, j, _, _ in matches if tag != "equal" for text in a[i:j])


def _may_be_in(output: str, text: str) -> bool:
    """Tells whether a word that a query printed, or one of its shape, is in the text.

    A repeat of `date` or `mktemp` prints other digits or letters, and make may change a suffix.
    """
    patterns = (re.escape(word.rpartition(".")[0] or word) for word in output.split()[:1000])
    is_there = any(re.search(re.sub(r"\d", r"\\d", pattern), text) for pattern in patterns)
    return is_there or any(len(word) == len(output.strip()) for word in re.findall(r"\w+", text))
