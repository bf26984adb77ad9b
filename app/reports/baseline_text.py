"""Words how a job compares with its baseline or another job: what is new, fixed and unchanged."""

from collections.abc import Iterator
from dataclasses import dataclass

from app.history.changes import BuildChange, JobChanges
from app.model.baseline import RUNS_TO_BE_FIXED, Standing
from app.model.problems import Example
from app.model.report import BuildReport, Report, Summary
from app.reports.omissions import noun
from app.reports.terminal import Line, Style
from bitcode.wording import counted

MEANINGS = {
    Standing.NEW: "with a problem that the baseline did not have",
    Standing.FIXED: "without the baseline's problem",
    Standing.ALREADY_THERE: "with the same problem as in the baseline",
    Standing.MISSED: "unchanged since the baseline, which happened to miss the fault",
    Standing.NOT_SEEN: "not showing the baseline's problem; to count as fixed takes a change "
    f"and {RUNS_TO_BE_FIXED} runs under the same conditions",
}
MAX_ABSENT_NAMED = 50
_ALWAYS_TOLD = (Standing.NEW, Standing.FIXED, Standing.ALREADY_THERE)


@dataclass(frozen=True, slots=True)
class StandingRow:
    """One line of the comparison: a label, a sentence, a few builds, and how many more it has."""

    label: str
    sentence: str
    examples: list[Example]
    more: int = 0

    @property
    def names(self) -> str:
        names = ", ".join(example.name for example in self.examples)
        return names + f" and {self.more:,} more" * bool(self.more)

    def __str__(self) -> str:
        return f"{self.sentence}: {self.names}" if self.examples else self.sentence


def label(standing: Standing) -> str:
    return standing.replace("_", " ")


def heading(summary: Summary) -> str:
    return f"Compared with {summary.baseline.source}" if summary.baseline else ""


def rows(summary: Summary) -> Iterator[StandingRow]:
    """Gives nothing for a job without a baseline."""
    if not (baseline := summary.baseline):
        return
    lints = {Standing.NEW: summary.lints, Standing.ALREADY_THERE: baseline.lints}
    for standing, meaning in MEANINGS.items():
        count, examples = baseline.counts.get(standing, 0), baseline.examples.get(standing, [])[:5]
        said = [f"{counted(count, noun(summary))} {meaning}"] if count else []
        if found := lints.get(standing):
            said.insert(0, counted(len(found), "lint"))
        if said or standing in _ALWAYS_TOLD:
            sentence = ", and ".join(said) or "nothing"
            yield StandingRow(label(standing), sentence, examples, count - len(examples))
    yield from absent(summary, MAX_ABSENT_NAMED)


def absent(summary: Summary, most: int) -> Iterator[StandingRow]:
    """Gives the row of the baseline's builds that the job lacks, if any. They have no number."""
    if (baseline := summary.baseline) and (count := baseline.absent_count):
        sentence = f"{counted(count, noun(summary))} of the baseline that this job did not audit"
        named = [Example(number=0, name=name) for name in baseline.absent[:most]]
        yield StandingRow("absent", sentence, named, count - len(named))


def sentences(summary: Summary) -> list[str]:
    """Gives the heading and the rows as plain sentences."""
    said = [heading(summary), *(f"{row.label.capitalize()}: {row}" for row in rows(summary))]
    return [f"{sentence}." for sentence in said if sentence]


def build_sentence(build: BuildReport) -> str:
    """Says how one build stands, or nothing if that is unremarkable."""
    if build.standing is None or build.standing not in MEANINGS:
        return ""
    return f"{label(build.standing)}: a build {MEANINGS[build.standing]}"


def in_reading_order(report: Report) -> Iterator[BuildReport]:
    """Streams the builds with the new ones first, at the price of a pass for each standing."""
    counts = report.summary.baseline.counts if report.summary.baseline else {}
    first = [standing for standing in _ALWAYS_TOLD if counts.get(standing)]
    for standing in first:
        yield from (build for build in report.builds() if build.standing is standing)
    yield from (build for build in report.builds() if build.standing not in first)


TITLES = {
    BuildChange.NEW: ("New", "with a problem or failure that was not there before"),
    BuildChange.FIXED: ("Fixed", "without the earlier problem or failure"),
    BuildChange.NOT_SEEN: (
        "Not seen",
        "that did not show the earlier problem; to count as fixed, a build must change and then "
        f"agree in {RUNS_TO_BE_FIXED} runs",
    ),
    BuildChange.OUTPUTS: ("Outputs changed", "with other bytes, reproducible before and now"),
    BuildChange.ALREADY_THERE: ("Already there", "with the same problem as before"),
    BuildChange.MISSED: (
        "Missed before",
        "with the same inputs and a fault that earlier runs missed",
    ),
    BuildChange.NOT_COMPARED: ("Not compared", "with no verdict in this job, or with none before"),
    BuildChange.ADDED: ("Added", "with no earlier result and no problem"),
    BuildChange.REMOVED: ("Removed", "that the project no longer has"),
    BuildChange.LEFT_OUT: (
        "Not in this job",
        "with an earlier result, which the project may still have",
    ),
    BuildChange.STEADY: ("Changed", "with other inputs than before, and still reproducible"),
    BuildChange.UNCHANGED: ("Unchanged", "with the same result as before"),
}


def change_lines(changes: JobChanges) -> Iterator[Line]:
    yield Line(f"Job {changes.job:.8}, compared with {changes.source}")
    for group in changes.groups:
        title, meaning = TITLES[group.change]
        yield Line((f"{title}: {group.count:,}", Style.BOLD), (f"  {meaning}", Style.DIM))
        for build in group.builds:
            yield Line(build.name + " (waived)" * build.waived, indent=2)
        if group.builds and group.count > len(group.builds):
            yield Line(f"and {group.count - len(group.builds):,} more", indent=2)
