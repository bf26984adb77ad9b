"""Makes the runs of a whole build, and says which of the files that they leave are compared."""

import errno
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from bitcode.wording import counted, listed
from workers.errors import TroubleError
from workers.executors.executor import SECONDS_AHEAD
from workers.executors.linux.conditions import libfaketime
from workers.model.conditions import Variation, second_run
from workers.model.notes import Note, NoteKind
from workers.model.request import AuditOptions
from workers.rebuild.blame import Inquiry, Suspect
from workers.rebuild.conditions import TEMPORARY, RebuildConditions
from workers.rebuild.runs import BuildRunner, WatchedRun
from workers.rebuild.sandbox import Layer
from workers.trace.actions import ActionStep
from workers.trace.build_systems import is_tool_cache

_SECONDS_APART = 2.1
"""The least time between the starts of two runs, since a zip keeps dates to two seconds."""
_A_DAY_AHEAD = ((24 + 1) * 60 + 1) * 60 + 1
"""How much later a run with the network is. In 400 days, servers' certificates have expired."""


class BuildFailedError(TroubleError):
    """The build failed, or left nothing to compare."""


class RebuildProgress(Protocol):
    def show(
        self, stage: str, done: int = 0, total: int | None = None, *, detail: str = ""
    ) -> None:
        """Says how far a stage is."""


@dataclass(slots=True)
class Fault:
    """An action with a part in a difference, and the two runs between which that lies."""

    suspect: Suspect
    inquiry: Inquiry

    @property
    def run(self) -> WatchedRun:
        """The run that has its action."""
        return self.inquiry.first if self.suspect.a else self.inquiry.other


class WholeBuild:
    """All the runs of the user's command."""

    def __init__(
        self, runner: BuildRunner, options: AuditOptions, progress: RebuildProgress
    ) -> None:
        self.runner, self.root = runner, runner.machine.root
        self.runs: list[WatchedRun] = []
        self.ships: Callable[[str], bool] | None = None
        """Tells which files are final, by their paths from the root, if the user has said so."""
        self._options, self._progress = options, progress
        second = second_run(options.vary)
        ahead = _A_DAY_AHEAD if runner.machine.network else SECONDS_AHEAD
        self._later = RebuildConditions(
            second.other_allocator, variations=second.variations, seconds_ahead=ahead
        )

    def run(self, command: Sequence[str]) -> None:
        """Makes the runs, of which every second one is as if on another machine, on a later day."""
        program = str(Path(shutil.which(command[0]) or command[0]).absolute())
        step, began = ActionStep(program, list(command), self.root, {}), time.monotonic()
        self._run_once(step, RebuildConditions(), [])
        if not any(self.is_compared(path) for path in self.runs[0].left):
            raise BuildFailedError(
                "the build wrote nothing, so it was probably up to date. Clean it first, or give a "
                "command that builds everything, such as `make -B`"
            )
        sources = self.runner.redated(self.runs[0])
        time.sleep(max(0, began + _SECONDS_APART - time.monotonic()))
        for number in range(1, self._options.runs):
            self._run_once(
                step, *((self._later, [sources]) if number % 2 else (RebuildConditions(), []))
            )

    def _run_once(self, step: ActionStep, how: RebuildConditions, below: list[Layer]) -> None:
        stage, started = f"Run {len(self.runs) + 1} of {self._options.runs}", Counter[str]()

        def count(program: str) -> None:
            started[stage] += 1
            self._progress.show(stage, detail=f"{started[stage]:,} commands, now {program}")

        self._progress.show(stage)
        run = self.runner.whole(step, how, below, count)
        if run.status:
            raise BuildFailedError(self._why_it_failed(run))
        if run.obstacle:
            raise BuildFailedError(f"the build could not be watched, since {run.obstacle}")
        self.runs.append(run)

    def _why_it_failed(self, run: WatchedRun) -> str:
        text = f"the build ended with status {run.status}"
        if self.runs:
            text += f" in run {len(self.runs) + 1}, although the first succeeded"
            if run.conditions == self._later:
                later = counted(self._later.seconds_ahead // 86_400, "day")
                text += f". That run is as another user on another host, {later} later"
        if run.tried_network and not self.runner.machine.network:
            text += ". It tried to use the network, which it may do only with --network"
        if os.strerror(errno.EXDEV) in (log := run.log().rstrip()):
            text += ". The sandbox cannot rename a folder that was there before: remove it first"
        return f"{text}. Its log ends:\n{log}"

    def relative(self, path: str) -> str:
        return "." if path == self.root else path.removeprefix(f"{self.root}/")

    def is_compared(self, path: str) -> bool:
        return self._is_output(path) and not self._is_record(path)

    def _is_output(self, path: str) -> bool:
        name = self.relative(path)
        return not path.startswith(f"{TEMPORARY}/") and not any(
            fnmatchcase(each, pattern)
            for pattern in self._options.ignore_outputs
            for each in (name, name.rpartition("/")[2])
        )

    def _is_record(self, path: str) -> bool:
        versions = (run.left[path] for run in self.runs if path in run.left)
        is_record = all(version.is_record for version in versions) or is_tool_cache(path, self.root)
        return is_record and not (self.ships and self.ships(self.relative(path)))

    def files(self) -> tuple[list[str], int]:
        """Gives the files that are compared, and counts the logs and caches that are not."""
        outputs = sorted(filter(self._is_output, {path for run in self.runs for path in run.left}))
        compared = [path for path in outputs if not self._is_record(path)]
        return compared, len(outputs) - len(compared)

    def notes(self) -> list[Note]:
        """Says what this machine could not vary."""
        programs = sorted({program for run in self.runs for program in run.without_clock})
        unreached = f"libfaketime cannot reach {listed(programs, 10)}" if programs else ""
        has_one_cpu = Variation.CPUS in self._later.variations and len(os.sched_getaffinity(0)) < 2
        obstacles = {
            Variation.TIME: unreached if libfaketime() else "libfaketime is not installed",
            Variation.ORDER: self.runs[1].order_obstacle,
            Variation.CPUS: "there is only one CPU" if has_one_cpu else "",
        }
        kind = NoteKind.VARIATION_NOT_APPLIED
        return [Note(kind=kind, subject=v, reason=why) for v, why in obstacles.items() if why]

    def inquire(self, paths: Sequence[str]) -> Iterator[Fault]:
        """Yields each action that has a part in a difference, for each run that differs."""

        def tell(done: int, total: int) -> None:
            self._progress.show("Repeating the commands whose inputs differed", done, total)

        first = self.runs[0]
        for other in self.runs[1:]:
            suspects = (inquiry := Inquiry(first, other)).suspects(paths)
            seconds = max(self._options.timeout, 2 * first.seconds)
            inquiry.judge(suspects, self.runner, seconds, tell)
            yield from (Fault(suspect, inquiry) for suspect in suspects)
