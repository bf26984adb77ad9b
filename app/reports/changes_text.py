"""Words what became of a job's builds since its baseline, or another job, branch or commit."""

from collections.abc import Iterator

from app.history.changes import BuildChange, JobChanges
from app.model.baseline import RUNS_TO_BE_FIXED
from app.reports.terminal import Line, Style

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
