"""The SHA-256 of each output that was proved reproducible, for `sha256sum -c` in the root."""

from collections.abc import Iterator

from app.model.outputs import is_proved, proved_outputs
from app.model.report import Report
from app.reports.baseline_text import MAX_ABSENT_NAMED, absent
from app.reports.omissions import noun
from app.reports.terminal import printable
from bitcode.wording import counted

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\r": r"\r"})


def render(report: Report) -> Iterator[str]:
    summary, listed = report.summary, 0
    for build in report.builds():
        outputs = proved_outputs(summary, build)
        listed += is_proved(summary, build)
        for output in outputs:
            # sha256sum marks a line whose name is escaped with a backslash at its start.
            name = output.path.translate(_ESCAPES)
            mark = "\\" if name != output.path else ""
            yield f"{mark}{output.digest}  {name}\n"
    if others := summary.total - listed + summary.unaudited:
        yield f"# Not listed: {counted(others, noun(summary))} that did not pass or had no audit.\n"
    for row in absent(summary, MAX_ABSENT_NAMED):
        yield f"# {printable(str(row))}.\n"
