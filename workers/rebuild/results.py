"""Takes what the runs of a whole build showed to one result for each action."""

import os
import platform
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workers.audit.context import PLATFORM
from workers.audit.finished import compare_files, finished_run
from workers.audit.parser import Parser
from workers.model.notes import Note, NoteKind
from workers.model.results import BuildResult, Run, Variant, Verdict
from workers.rebuild.blame import FileChange
from workers.rebuild.runs import WatchedRun
from workers.rebuild.whole_build import Fault, WholeBuild
from workers.trace.actions import Action, ActionKind, ActionStep, final_files
from workers.trace.build_watcher import FileVersion

SANDBOX = "overlay"
_RUNS_A_SCRIPT = re.compile(r"python[\d.]*|pypy3?|perl|ruby|node|lua|(ba|da)?sh")


Namer = Callable[[list[tuple[list[str], str, list[str]]]], list[str]]
"""Names actions, given each one's words, directory and outputs."""


@dataclass(slots=True)
class RebuildOutcome:
    results: list[BuildResult] = field(default_factory=list)
    faults: dict[str, Fault] = field(default_factory=dict)
    """By the name of the result."""
    unrepeated: list[tuple[list[str], str]] = field(default_factory=list)
    """The actions that were given differing inputs and could not be judged, and why."""
    ruled_out: int = 0


class ResultMaker:
    def __init__(self, build: WholeBuild, artifacts: Path, namer: Namer) -> None:
        self._namer = namer
        self._build, self._ships, self._artifacts = build, build.ships, artifacts
        self._final = {v.path for run in build.runs for v in final_files(run.actions)}
        self._notes = build.notes()
        self._names = Counter[str]()

    def outcome(
        self, paths: Sequence[str], rules_out: Callable[[str, list[str]], bool]
    ) -> RebuildOutcome:
        """`rules_out` is given each action's name and words."""
        found: dict[Action, list[Fault]] = {}
        for fault in self._build.inquire(paths):
            found.setdefault(fault.suspect.action, []).append(fault)
        outcome, compared = RebuildOutcome(), set(paths)
        actions = [a for a in self._build.runs[0].actions if any(self._left(a, compared))]
        names = self._names_of(list(dict.fromkeys([*actions, *found])))
        with Parser() as parser:
            for name, action in sorted(((name, a) for a, name in names.items()), key=_in_order):
                result = self._blank(name, action)
                faults = [each for each in found.get(action, ()) if each.suspect.is_at_fault]
                doubts = [
                    each.suspect.doubt for each in found.get(action, ()) if each.suspect.doubt
                ]
                left = [*self._left(action, compared)]
                if rules_out(result.name, action.steps[0].words):
                    outcome.ruled_out += 1
                    continue
                if faults:
                    self._blame(result, faults, left, parser)
                    outcome.faults[result.name] = faults[0]
                elif doubts:
                    outcome.unrepeated.append((result.commands[0], doubts[0]))
                    continue
                else:
                    self._clear(result, left, passes_on=action in found)
                if any(each.suspect.differs_by_header_date for each in found.get(action, ())):
                    result.add_notes(
                        Note(kind=NoteKind.HEADER_DATE_IGNORED, subject=self._shown(left[0].path))
                    )
                outcome.results.append(result)
        return outcome

    def _left(self, action: Action, compared: set[str]) -> Iterator[FileVersion]:
        return (v for v in action.writes if v.survives and v.path in compared)

    def _names_of(self, actions: list[Action]) -> dict[Action, str]:
        """An action has the name that it has in a recording, so that one waiver serves both."""
        described = {}
        for action in actions:
            left = [v.path for v in action.writes if v.survives and self._build.is_compared(v.path)]
            if left and action.kind is not ActionKind.BUILD_SYSTEM:
                step = action.steps[-1]
                words = [*map(_printable, step.with_redirects(step.program))]
                described[action] = words, self._shown(step.directory), [*map(self._shown, left)]
        names = dict(zip(described, self._namer(list(described.values())), strict=True))
        return {action: names.get(action) or _author(action.steps[0]) for action in actions}

    def _blank(self, name: str, action: Action) -> BuildResult:
        self._names[name] += 1
        result = BuildResult(
            name=_printable(name if self._names[name] == 1 else f"{name} #{self._names[name]}"),
            verdict=Verdict.REPRODUCIBLE,
            commands=[[*map(_printable, s.with_redirects(s.words[0]))] for s in action.steps],
            directory=self._shown(action.steps[0].directory),
            platform=PLATFORM,
        )
        result.add_notes(*self._notes)
        return result

    def _shown(self, path: str) -> str:
        return _printable(self._build.relative(path))

    def _is_final(self, path: str) -> bool:
        return self._ships(self._build.relative(path)) if self._ships else path in self._final

    def _run(
        self, run: WatchedRun, files: Iterable[tuple[str, FileVersion]], *, may_ship: bool
    ) -> Run:
        known = {path: version for path, version in files if version.digest}
        described = {self._shown(path): (v.digest or "", v.size) for path, v in known.items()}
        final = {
            self._shown(path)
            for path, v in known.items()
            if may_ship and v.survives and self._is_final(path)
        }
        made = finished_run(described, final, sandbox=SANDBOX, host=platform.node())
        made.conditions = run.conditions.describe()
        return made

    def _clear(self, result: BuildResult, left: list[FileVersion], *, passes_on: bool) -> None:
        """Fills in the result of an action that is not at fault.

        If it `passes_on` a difference, its runs are run 1 and its repeat. Their files agree, but
        are not marked as final, since the whole build gave others in another run.
        """
        files = [(version.path, version) for version in left]
        runs = self._build.runs[:2] if passes_on else self._build.runs
        result.runs = [self._run(run, files, may_ship=not passes_on) for run in runs]
        _count_variants(result)

    def _blame(
        self, result: BuildResult, faults: list[Fault], left: list[FileVersion], parser: Parser
    ) -> None:
        suspect, first = faults[0].suspect, faults[0].inquiry.first
        other = suspect.repeat or faults[0].inquiry.other
        steady = {v.path: v for v in left if suspect.a}
        for change in suspect.outputs:
            steady.pop(change.path, None)
        a = steady | {change.path: change.a for change in suspect.outputs if change.a}
        if suspect.repeat:
            b = {path: other.left[path] for path in [*a] if path in other.left}
        else:
            b = {path: other.left.get(path, v) for path, v in steady.items()}
            b |= {change.path: change.b for change in suspect.outputs if change.b}
        result.runs = [
            self._run(run, side.items(), may_ship=True) for run, side in ((first, a), (other, b))
        ]
        for run in self._build.runs[1:] if not suspect.repeat else ():
            if run is not other and all(path in run.left for path in a):
                result.runs.append(self._run(run, ((p, run.left[p]) for p in a), may_ship=True))
        _count_variants(result)
        difference = compare_files(
            {self._shown(path): first.file(version) for path, version in a.items()},
            {self._shown(path): other.file(version) for path, version in b.items()},
            parser,
            self._artifacts,
            sources=Path(self._build.root),
            directory=result.directory,
            root=self._build.root,
        )
        result.set_differences([difference])
        self._add_reach(result, faults)

    def _add_reach(self, result: BuildResult, faults: list[Fault]) -> None:
        reach: dict[FileChange, FileChange | None] = {}
        for fault in faults:
            reach |= fault.suspect.reach()
        own = {change.path for change in faults[0].suspect.outputs if change.is_left}
        result.affects = sorted(
            {self._shown(c.path) for c in reach if c.is_left and c.path not in own}
        )
        ends = [change for change in reach if change.is_left] or [*reach]
        end: FileChange | None = next(
            (each for each in ends if self._is_final(each.path)), ends[-1]
        )
        way = []
        while end:
            way.append(self._shown(end.path))
            end = reach[end]
        author = _printable(_author(faults[0].suspect.action.steps[0]))
        result.chain = [author, *dict.fromkeys(reversed(way))]


def _in_order(pair: tuple[str, Action]) -> tuple[str, list[str]]:
    return pair[0], pair[1].steps[0].words


def _author(step: ActionStep) -> str:
    """Names the script that a command runs, or else its program."""
    name = step.words[0].rpartition("/")[2]
    if _RUNS_A_SCRIPT.fullmatch(name) and "-c" not in step.words[1:3]:
        name = next((word for word in step.words[1:] if not word.startswith("-")), name)
    return name.rpartition("/")[2]


def _count_variants(result: BuildResult) -> None:
    counts = Counter(run.digest or "" for run in result.runs)
    result.variants = [Variant(digest=digest, count=n) for digest, n in counts.most_common()]


def _printable(text: str) -> str:
    """JSON cannot carry a name that is not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")
