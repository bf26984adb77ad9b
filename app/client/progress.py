"""Tells the user on stderr how far a job is: a bar on a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Mapping
from typing import Self

from app.job.plan import Stage
from app.model.report import JobState, Summary
from app.reports.comparison_text import IMPACT_PHRASES
from app.reports.terminal import printable, say
from workers.model.results import Verdict

SECONDS_BETWEEN_LINES = 15

_UNREMARKABLE = (Verdict.REPRODUCIBLE, Verdict.SAME)
STAGE_TITLES = {
    Stage.AUDIT: "Auditing",
    Stage.REUSE: "Adding to the runs of earlier jobs",
    Stage.CONFIRM: "Running a suspect toolchain's other builds again",
    Stage.DIAGNOSE: "Finding causes",
}


class Progress:
    """Shows one stage at a time. A log gets a line when the stage changes, and seldom otherwise."""

    def __init__(self) -> None:
        self._stage = ""
        self._last_line = 0.0
        self._announced = False
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TextColumn("{task.fields[count]}", markup=False),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
                refresh_per_second=4,
                redirect_stdout=False,
            )

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def announce(self, summary: Summary) -> None:
        """Tells of the first difference that fails, since the rest of a job can take long."""
        problem = next((each for each in summary.problems if each.failing), None)
        if self._announced or not problem or summary.state is JobState.DONE:
            return
        self._announced = True
        found = f"{problem.examples[0].name} ({IMPACT_PHRASES[problem.impact].partition(':')[0]})"
        message = f"Failing so far: {found}. More runs and the search for the cause follow."
        if self._bar:
            self._bar.console.print(printable(message), markup=False, highlight=False, emoji=False)
        else:
            say(message)

    def show(
        self,
        stage: str,
        done: int = 0,
        total: int | None = None,
        verdicts: Mapping[Verdict, int] | None = None,
        detail: str = "",
    ) -> None:
        """`detail` says how far work is that has no total."""
        begun, self._stage = stage != self._stage, stage
        news = [f"{n:,} {v}" for v, n in (verdicts or {}).items() if v not in _UNREMARKABLE]
        count = ", ".join([f"{done:,} of {total:,}", *news]) if total else detail
        if self._bar:
            if begun:
                for task in self._bar.task_ids:
                    self._bar.remove_task(task)
                self._bar.add_task(printable(stage), total=total, count=count)
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, count=count)
        elif begun or time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say(f"{stage}: {count}" if count else stage)
