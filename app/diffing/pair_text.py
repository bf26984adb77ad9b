"""Shows how two files differ, as text or JSON. It imports little, for a quick start."""

from collections.abc import Iterator
from dataclasses import asdict

from app.reports.comparison_text import (
    IMPACT_STYLES,
    comparison_lines,
    headline,
    known_sentence,
    label_width,
)
from app.reports.terminal import Line, Style
from bitcode.comparison import Comparison
from workers.compilers.families import resembles


def pair_lines(title: str, comparison: Comparison, *, detail: bool) -> Iterator[Line]:
    style = IMPACT_STYLES[comparison.impact]
    mark = ("✓ ", Style.GREEN) if comparison.identical else ("✗ ", Style.RED)
    yield Line(mark, (title, Style.BOLD), "   ", (headline(comparison), style))
    yield from comparison_lines(comparison, detail=detail, indent=4)
    width = label_width(comparison)
    for fault in resembles(comparison):
        yield Line(("known".ljust(width), Style.CYAN), known_sentence(fault), indent=4)
        yield Line(fault.url, indent=4 + width)
        if detail:
            yield Line(fault.remedy, indent=4 + width)


def pair_document(comparison: Comparison) -> dict[str, object]:
    return {**asdict(comparison), "known": [*map(asdict, resembles(comparison))]}
