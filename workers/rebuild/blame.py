"""Follows each file that differs between two runs back to the actions that are at fault.

An action is at fault if it gave two outputs from the same inputs. One whose inputs differed is
repeated on the first run's inputs, to tell a second fault from a difference that it only passed on.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from math import inf
from pathlib import Path

from workers.rebuild.runs import BuildRunner, Repeat, WatchedRun
from workers.trace.actions import Action, ActionKind, ActionStep
from workers.trace.build_watcher import FileVersion, describe

OTHER_DATE_NS = 2_008_086_209 * 10**9
"""The date of an action's inputs when it is repeated as on the other machine."""


@dataclass(eq=False, slots=True)
class FileChange:
    """A file that is not the same in the two runs. One of them may lack it."""

    a: FileVersion | None
    b: FileVersion | None
    is_left: bool = False
    """It is there when the build ends, and is one of the files that are compared."""
    copies: "list[FileChange]" = field(default_factory=list)
    feeds: "list[Suspect]" = field(default_factory=list)
    """The actions that read it and made something of their own that differs."""

    @property
    def path(self) -> str:
        return next(version.path for version in (self.a, self.b) if version)

    @property
    def digests(self) -> tuple[str | None, ...]:
        return tuple(version.digest if version else None for version in (self.a, self.b))


@dataclass(eq=False, slots=True)
class Suspect:
    """An action that wrote something that differs, as each run had it."""

    a: Action | None
    b: Action | None
    outputs: list[FileChange] = field(default_factory=list)
    made: list[FileChange] = field(default_factory=list)
    """Those of its outputs that are not just copies of an input."""
    inputs: list[FileChange] = field(default_factory=list)
    """Its inputs that differ, and the differing files from which its words may have been made."""
    words_vary: bool = False
    words_follow_inputs: bool = False
    is_at_fault: bool = False
    repeat: WatchedRun | None = None
    """Its run on the first run's inputs, as on the other machine."""
    differs_by_header_date: bool = False
    """It precompiles a header, which differs only by its sources' dates and spoils nothing."""
    doubt: str = ""
    """Why it could not be repeated, so that a second fault in it would go unseen."""

    @property
    def action(self) -> Action:
        return next(action for action in (self.a, self.b) if action)

    def reach(self) -> dict[FileChange, FileChange | None]:
        """Gives its outputs and all that was made from them, each with the change before it."""
        found: dict[FileChange, FileChange | None] = dict.fromkeys(self.outputs)
        passed: set[Suspect] = set()
        for change in (queue := list(self.outputs)):
            readers = [suspect for suspect in change.feeds if suspect not in passed]
            passed.update(readers)
            for later in (*change.copies, *(each for s in readers for each in s.made)):
                if later not in found:
                    found[later] = change
                    queue.append(later)
        return found


class Inquiry:
    """Compares the first run with a later one."""

    def __init__(self, first: WatchedRun, other: WatchedRun) -> None:
        self.first, self.other = first, other
        self._suspects: dict[Action, Suspect] = {}
        self._changes: dict[FileVersion, FileChange] = {}
        self._read_by: dict[tuple[Action | None, ...], list[FileChange]] = {}
        self._queue: list[FileChange] = []

    def suspects(self, paths: Iterable[str]) -> list[Suspect]:
        """Finds the actions that have a part in a difference in any of these files."""
        for path in paths:
            a, b = self.first.left.get(path), self.other.left.get(path)
            if digest_left(self.first, path) != digest_left(self.other, path):
                self._change(a, b).is_left = True
        for change in self._queue:
            self._suspect(change).outputs.append(change)
        suspects = list(self._suspects.values())
        for suspect in suspects:
            given = {change.digests: change for change in suspect.inputs}
            for change in suspect.outputs:
                # A copy of an input has nothing of the action's other inputs in it.
                original = given.get(change.digests)
                (original.copies if original else suspect.made).append(change)
            for change in suspect.inputs if suspect.made else ():
                change.feeds.append(suspect)
        return suspects

    def judge(
        self,
        suspects: list[Suspect],
        runner: BuildRunner,
        seconds: float,
        tell: Callable[[int, int], None],
    ) -> None:
        """Decides who is at fault. `tell` is given the number of repeats done, and to be done."""
        to_repeat = {}
        for suspect in suspects:
            if not suspect.inputs:
                suspect.is_at_fault = True
            elif suspect.made:
                suspect.doubt = self._obstacle(suspect)
                if suspect.a and not suspect.doubt:
                    to_repeat[suspect.a] = suspect
        repeats = {action: self._repeat_of(action, each) for action, each in to_repeat.items()}
        for repeat in runner.unchanged(list(repeats.values()), seconds):
            del repeats[repeat.action]
            tell(len(to_repeat) - len(repeats), len(to_repeat))
        doubtful = runner.repeat(repeats.values(), seconds)
        for done, (repeat, run) in enumerate(doubtful, len(to_repeat) - len(repeats) + 1):
            tell(done, len(to_repeat))
            suspect = to_repeat[repeat.action]
            if run is None or run.status != (repeat.action.status or 0):
                suspect.doubt = "it failed when it was repeated alone" if run else "time ran out"
            else:
                suspect.repeat = run
                suspect.is_at_fault = self._outputs(run, suspect) != self._outputs(None, suspect)
            if run and not suspect.is_at_fault:
                run.discard()
        self._check_repeats([s for s in to_repeat.values() if s.is_at_fault], runner, seconds)
        explained = {change for s in suspects if s.is_at_fault for change in s.reach()}
        for suspect in sorted(suspects, key=lambda each: each.action.started):
            if not explained.issuperset(suspect.outputs):  # No difference may go unblamed.
                suspect.is_at_fault, suspect.repeat = True, None
                explained.update(suspect.reach())
        self._excuse_headers(suspects, runner, seconds)

    def _excuse_headers(self, suspects: list[Suspect], runner: BuildRunner, seconds: float) -> None:
        """Clears a precompiled header that is the same on the other machine, given equal dates."""
        headers = {
            suspect.action: suspect
            for suspect in suspects
            if suspect.is_at_fault and not suspect.words_vary
            if all(c.a and c.a.is_precompiled_header for c in suspect.reach())
        }
        repeats = (Repeat(self.first, action, self.other.conditions) for action in headers)
        for repeat, run in runner.repeat(repeats, seconds):
            suspect = headers[repeat.action]
            if run and self._outputs(run, suspect) == self._outputs(None, suspect):
                suspect.is_at_fault, suspect.differs_by_header_date = False, True

    def _check_repeats(self, accused: list[Suspect], runner: BuildRunner, seconds: float) -> None:
        """Clears an action whose repeat differed only because it ran outside the whole build."""
        by_action = {suspect.action: suspect for suspect in accused}
        controls = (Repeat(self.first, action, self.first.conditions) for action in by_action)
        for repeat, run in runner.repeat(controls, seconds):
            suspect = by_action[repeat.action]
            if run and self._outputs(run, suspect) == self._outputs(suspect.repeat, suspect):
                suspect.is_at_fault, suspect.repeat = False, None
                suspect.doubt = "it gives another output when it is run alone"

    def _outputs(self, run: WatchedRun | None, suspect: Suspect) -> list[str | None]:
        """Gives the digests of its differing outputs in a repeat, or else in the first run."""
        if run is None:
            return [change.digests[0] for change in suspect.outputs]
        return [run.digest_at(change.path) for change in suspect.outputs]

    def _obstacle(self, suspect: Suspect) -> str:
        if not suspect.a:
            return "the first run did not have it"
        if suspect.a.kind is ActionKind.SHARED_FILE:
            return "several commands wrote to one file"
        inner = set(suspect.a.with_descendants())
        if any(each.a and self.first.makers.get(each.a) in inner for each in suspect.inputs):
            return "it starts the commands that make its inputs"
        return ""

    def _repeat_of(self, action: Action, suspect: Suspect) -> Repeat:
        """Plans a repeat on the first run's inputs, under the other run's conditions.

        It has the other run's words too, unless those name other inputs or were made from them.
        """
        same_names = all(
            each.a and each.b and each.a.path == each.b.path for each in suspect.inputs
        )
        can_take = suspect.b and same_names and not suspect.words_follow_inputs
        steps = suspect.b.steps if suspect.b and can_take else ()
        return Repeat(self.first, action, self.other.conditions, steps, date_ns=OTHER_DATE_NS)

    def _change(self, a: FileVersion | None, b: FileVersion | None) -> FileChange:
        self._queue.append(change := FileChange(a, b))
        self._changes.update({version: change for version in (a, b) if version})
        return change

    def _suspect(self, change: FileChange) -> Suspect:
        a = self.first.makers[change.a] if change.a else None
        b = self.other.makers[change.b] if change.b else None
        a, b = a or self._twin(b, self._in_first), b or self._twin(a, self._in_other)
        key = a or b
        assert key
        if key not in self._suspects:
            suspect = self._suspects[key] = Suspect(a, b)
            suspect.inputs = self._differing(a.reads if a else {}, b.reads if b else {})
            suspect.words_vary = _given(a, self.first) != _given(b, self.other)
            if suspect.words_vary:
                told = [*self._read_by_ancestors(a, b)]
                suspect.words_follow_inputs = bool(told)
                suspect.inputs += told
        return self._suspects[key]

    def _read_by_ancestors(self, a: Action | None, b: Action | None) -> Iterator[FileChange]:
        """Yields the differing files that its ancestors had read by then, as by `$(cat id.txt)`."""
        for pair in zip_longest(*(side.ancestors() if side else () for side in (a, b))):
            reads = [ancestor.reads if ancestor else {} for ancestor in pair]
            if pair not in self._read_by:
                self._read_by[pair] = self._differing(*reads)
            for change in self._read_by[pair]:
                sides = zip((change.a, change.b), reads, (a, b), strict=True)
                if any(v and side and when.get(v, inf) < side.started for v, when, side in sides):
                    yield change

    def _differing(self, a: Iterable[FileVersion], b: Iterable[FileVersion]) -> list[FileChange]:
        """Pairs the files that the build made and that two actions read, where they differ."""
        made = [[v for v in side if v.born and not v.is_record] for side in (a, b)]
        only_a, only_b = (
            _unmatched(made[0], made[1], self.other),
            _unmatched(made[1], made[0], self.first),
        )
        for name_of in (str, _name_without_chance):
            partners = {name_of(v.path): v for v in only_b if v not in self._changes}
            for version in only_a:
                if version not in self._changes and name_of(version.path) in partners:
                    self._change(version, partners.pop(name_of(version.path)))
        # What only one of the two read may still be a file that both runs left.
        for version in (v for v in only_a if v not in self._changes):
            self._change(version, self.other.left.get(version.path) if version.survives else None)
        for version in (v for v in only_b if v not in self._changes):
            self._change(self.first.left.get(version.path) if version.survives else None, version)
        return list(dict.fromkeys(self._changes[version] for version in (*only_a, *only_b)))

    @cached_property
    def _in_first(self) -> dict[str, Action]:
        return {key: action for action in self.first.actions for key in _keys(action)}

    @cached_property
    def _in_other(self) -> dict[str, Action]:
        return {key: action for action in self.other.actions for key in _keys(action)}

    def _twin(self, action: Action | None, others: dict[str, Action]) -> Action | None:
        """Finds the same action in the other run, for a file that only one run has."""
        return next((others[key] for key in _keys(action) if key in others), None)


def digest_left(run: WatchedRun, path: str) -> str | None:
    """Gives the digest of what a path held after a run, which may be what it held before."""
    if not (version := run.left.get(path)):
        place = run.upper.place(path)
        describe(version := FileVersion(path), str(place) if os.path.lexists(place) else path)
    return version.digest


def _keys(action: Action | None) -> Iterator[str]:
    if action:
        yield from (version.path for version in action.writes if version.survives)
        yield repr([(step.directory, step.words) for step in action.steps])


def _unmatched(
    versions: list[FileVersion], others: list[FileVersion], other_run: WatchedRun
) -> list[FileVersion]:
    """A temporary file may have another name in each run, so its digest alone can match."""
    passing = {v.digest for v in others}
    return [
        version
        for version in versions
        if (version.path, version.digest) not in other_run.contents
        and (version.digest not in passing or (version.survives and version.path in other_run.left))
    ]


def _name_without_chance(path: str) -> str:
    """Gives what two temporary files of one purpose share: their name's length and suffix."""
    return re.sub(r"[^.]", "?", Path(path).stem) + Path(path).suffix


def _given(action: Action | None, run: WatchedRun) -> list[object]:
    """Gives an action's words, with the variables that the build set for it."""
    return [(s.words, _set_by_build(s, run)) for s in action.steps] if action else []


def _set_by_build(step: ActionStep, run: WatchedRun) -> dict[str, str]:
    return {name: v for name, v in step.variables.items() if run.environment.get(name) != v}
