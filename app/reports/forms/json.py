"""The report as JSON: a `ReportDocument`, written one build at a time."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from app.judging.report import Report
from app.reports.inert import defused


def render(report: Report) -> Iterator[str]:
    yield encoded(report.summary.model_dump(mode="json"))[:-1] + ',"builds":'
    yield from array(build.model_dump(mode="json") for build in report.builds())
    yield "}\n"


def array(items: Iterable[Any]) -> Iterator[str]:
    """A JSON array with an item on each line."""
    yield "["
    for index, item in enumerate(items):
        yield (",\n" if index else "\n") + encoded(item)
    yield "\n]"


def encoded(value: Any) -> str:
    """Plain ASCII, so that it survives any console's encoding and holds no terminal controls."""
    return defused(json.dumps(value, separators=(",", ":")), r"\\u0023")
