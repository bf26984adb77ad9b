"""The report as JSON: a `ReportDocument`, written one build at a time."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from app.model.report import Report
from app.reports.note_text import worded_build, worded_summary
from app.reports.terminal import defused


def render(report: Report) -> Iterator[str]:
    yield encoded(worded_summary(report.summary).model_dump(mode="json"))[:-1] + ',"builds":'
    yield from array(worded_build(build).model_dump(mode="json") for build in report.builds())
    yield "}\n"


def split_report(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Takes the lines that `render` wrote, and gives the JSON of the summary, then of each build.

    It raises EOFError if the report lacks its last line.
    """
    rest = filter(None, map(bytes.strip, lines))
    yield next(rest, b"") + b"]}"
    for line in rest:
        if line == b"]}":
            return
        yield line.removesuffix(b",")
    raise EOFError


def array(items: Iterable[Any]) -> Iterator[str]:
    """A JSON array with an item on each line."""
    yield "["
    for index, item in enumerate(items):
        yield (",\n" if index else "\n") + encoded(item)
    yield "\n]"


def encoded(value: Any) -> str:
    """Plain ASCII, so that it survives any console's encoding and holds no terminal controls."""
    return defused(json.dumps(value, separators=(",", ":")), r"\\u0023")
