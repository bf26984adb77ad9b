"""Picks out, in one pass and bounded memory, the builds that a report for people shows."""

import re
from dataclasses import dataclass, field

from app.model.problems import Cause, Problem, by_cause
from app.model.report import BuildReport, Report
from app.policy import Waiver
from app.reports.build_phrases import failure_reason, runs_phrase
from app.reports.note_text import why_not_reused
from bitcode.inspection import Lint
from bitcode.wording import counted
from workers.model.results import Verdict

MAX_DETAILED = 20
"""How many problems, and how many kinds of failure, are shown with an example."""
MAX_LISTED = 100
"""How many more problems, and how many lints, get a line each."""
MAX_NAMED = 10

_PLACE = re.compile(r"^.{1,300}?(:\d+)+: ")


@dataclass(slots=True)
class Group:
    """Builds that fared alike: one in full, a few by name, and a count of them all."""

    example: BuildReport
    names: list[str] = field(default_factory=list)
    count: int = 0

    def add(self, build: BuildReport) -> None:
        self.count += 1
        if len(self.names) < MAX_NAMED:
            self.names.append(build.name)

    def __str__(self) -> str:
        more = self.count - len(self.names)
        return ", ".join(self.names) + f" and {more:,} more" * bool(more)


@dataclass(slots=True)
class DetailedCause:
    """A cause that is shown in full, by the first build of its first problem."""

    cause: Cause
    example: BuildReport | None = None
    waivers: dict[Waiver, int] = field(default_factory=dict)
    """How many of that problem's builds each one covers."""

    @property
    def problem(self) -> Problem:
        return self.cause.problems[0]


@dataclass(slots=True)
class Outline:
    detailed: list[DetailedCause]
    listed: list[Problem]
    other_problems: int
    lints: list[Lint]
    other_lints: int
    failures: dict[tuple[Verdict, str], Group] = field(default_factory=dict)
    other_failures: int = 0
    steady: dict[str, Group] = field(default_factory=dict)
    """Builds with no difference, by what their runs showed. A `rebuild` lists none."""
    not_reused: dict[str, Group] = field(default_factory=dict)
    """The builds that were not reused, grouped by reason. Only the first few reasons are kept."""

    def steady_groups(self) -> list[tuple[str, Group]]:
        """Gives those with the most runs first."""
        return sorted(self.steady.items(), key=lambda item: (-len(item[1].example.runs), item[0]))

    def steady_rows(self) -> list[tuple[str, str]]:
        """Gives a name, or a count if there are many, beside each verdict."""
        few = sum(group.count for group in self.steady.values()) <= MAX_NAMED
        return [
            (name, verdict)
            for verdict, group in self.steady_groups()
            for name in (group.names if few else [counted(group.count, "build")])
        ]

    def left_out(self) -> str:
        counts = {
            "more problem": self.other_problems,
            "more failed build": self.other_failures,
            "more lint": self.other_lints,
        }
        hidden = ", ".join(counted(count, what) for what, count in counts.items() if count)
        return hidden and f"Only in the JSON and JUnit reports: {hidden}."


def outline(report: Report) -> Outline:
    causes, lints = by_cause(report.summary.problems), report.summary.lints
    others = [problem for cause in causes[MAX_DETAILED:] for problem in cause.problems]
    found = Outline(
        detailed=[DetailedCause(cause) for cause in causes[:MAX_DETAILED]],
        listed=others[:MAX_LISTED],
        other_problems=max(0, len(others) - MAX_LISTED),
        lints=lints[:MAX_LISTED],
        other_lints=max(0, len(lints) - MAX_LISTED),
    )
    by_example = {(d.problem.id, d.problem.examples[0].number): d for d in found.detailed}
    # The parts of a divided problem share its id, and only one has builds beyond its examples.
    by_number = {(d.problem.id, e.number): d for d in found.detailed for e in d.problem.examples}
    by_id = {d.problem.id: d for d in found.detailed if d.problem.count > len(d.problem.examples)}
    for build in report.builds():
        if build.not_reused:
            why = why_not_reused(build.not_reused)
            if why in found.not_reused or len(found.not_reused) < MAX_DETAILED:
                found.not_reused.setdefault(why, Group(build)).add(build)
        if build.verdict.is_clean and not report.summary.coverage:
            found.steady.setdefault(runs_phrase(build), Group(build)).add(build)
        elif build.verdict.is_trouble:
            # The same mistake is reported at another place by each source that makes it.
            key = build.verdict, _PLACE.sub("", failure_reason(build))
            if key in found.failures or len(found.failures) < MAX_DETAILED:
                found.failures.setdefault(key, Group(build)).add(build)
            else:
                found.other_failures += 1
        for view in build.by_difference():
            place = view.problem or "", view.number
            if place in by_example:
                by_example[place].example = view
            if view.waiver and (detailed := by_number.get(place, by_id.get(place[0]))):
                detailed.waivers[view.waiver] = detailed.waivers.get(view.waiver, 0) + 1
    return found
