"""The forms of a report. Each is a module with `render(report)`, loaded when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module

from app.model.report import Report


class Format(StrEnum):
    """Each value is also the name of the form's module in this package."""

    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    SARIF = "sarif"
    MARKDOWN = "markdown"
    HTML = "html"
    CHECKSUMS = "checksums"

    def render(self, report: Report) -> Iterator[str]:
        """Gives the document in pieces, which are to be written as UTF-8."""
        pieces: Iterator[str] = import_module(f"{__name__}.{self}").render(report)
        return pieces


@dataclass(frozen=True, slots=True)
class ReportForm:
    """A form's media type, and its file suffix with the dot."""

    media_type: str
    suffix: str


FORMS = {
    Format.TEXT: ReportForm("text/plain; charset=utf-8", ".txt"),
    Format.JSON: ReportForm("application/json", ".json"),
    Format.JUNIT: ReportForm("application/xml", ".xml"),
    Format.SARIF: ReportForm("application/sarif+json", ".sarif"),
    Format.MARKDOWN: ReportForm("text/markdown; charset=utf-8", ".md"),
    Format.HTML: ReportForm("text/html; charset=utf-8", ".html"),
    Format.CHECKSUMS: ReportForm("text/plain; charset=utf-8", ".sha256"),
}
