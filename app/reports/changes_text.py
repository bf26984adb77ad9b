"""Words the comparison of two jobs, for its page and for the terminal."""

from collections.abc import Iterator

from app.judging.baseline import RUNS_TO_BE_FIXED
from app.judging.changes import BuildChange, JobChanges
from app.reports.terminal import Line, Style

TITLES = {
    BuildChange.NEW: ("New", "with a problem or failure that the other job did not show"),
    BuildChange.FIXED: ("Fixed", "without the other job's problem or failure"),
    BuildChange.NOT_SEEN: (
        "Not seen",
        f"the problem did not show, but fixed takes a change and {RUNS_TO_BE_FIXED} runs",
    ),
    BuildChange.OUTPUTS: ("Outputs changed", "steady in both jobs, with other bytes"),
    BuildChange.ALREADY_THERE: ("Already there", "with the same problem in both jobs"),
    BuildChange.NOT_COMPARED: ("Not compared", "one of the jobs could not audit them"),
    BuildChange.ADDED: ("Added", "steady, and without a result in the other job"),
    BuildChange.REMOVED: ("Removed", "with a result only in the other job"),
    BuildChange.UNCHANGED: ("Unchanged", "with the same bytes in both jobs"),
}


def change_lines(changes: JobChanges) -> Iterator[Line]:
    other = f"job {changes.since:.8}" if changes.since else "nothing, as no job came before it"
    yield Line(f"Job {changes.job:.8}, compared with {other}")
    for group in changes.groups:
        title, meaning = TITLES[group.change]
        yield Line((f"{title}: {group.count:,}", Style.BOLD), (f"  {meaning}", Style.DIM))
        yield from (Line(build.name, indent=2) for build in group.builds)
        if group.builds and group.count > len(group.builds):
            yield Line(f"and {group.count - len(group.builds):,} more", indent=2)
