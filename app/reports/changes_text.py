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
    BuildChange.OUTPUTS: ("Outputs changed", "reproducible before and now, with other bytes"),
    BuildChange.ALREADY_THERE: ("Already there", "with the same problem as before"),
    BuildChange.MISSED: ("Missed before", "unchanged, with a fault that the earlier runs missed"),
    BuildChange.NOT_COMPARED: ("Not compared", "not run yet, or not audited, on one side"),
    BuildChange.ADDED: ("Added", "reproducible, with no earlier result"),
    BuildChange.REMOVED: ("Removed", "no longer among the project's builds"),
    BuildChange.LEFT_OUT: ("Not in this job", "audited before, which the project may still have"),
    BuildChange.STEADY: ("Changed", "with other inputs than before, and still reproducible"),
    BuildChange.UNCHANGED: ("Unchanged", "the same as before"),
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
