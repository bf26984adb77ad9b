"""The forms of a report. Each is a module with `render(report)`, loaded when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module

from app.judging.report import Report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    SARIF = "sarif"
    MARKDOWN = "markdown"
    HTML = "html"
    CHECKSUMS = "checksums"


@dataclass(frozen=True, slots=True)
class ReportForm:
    """A form's module in this package, its media type, and its file suffix with the dot."""

    module: str
    media_type: str
    suffix: str

    def render(self, report: Report) -> Iterator[str]:
        """Gives the document in pieces, which are to be written as UTF-8."""
        pieces: Iterator[str] = import_module(f"{__name__}.{self.module}").render(report)
        return pieces


FORMS = {
    Format.TEXT: ReportForm("text", "text/plain; charset=utf-8", ".txt"),
    Format.JSON: ReportForm("json", "application/json", ".json"),
    Format.JUNIT: ReportForm("junit", "application/xml", ".xml"),
    Format.SARIF: ReportForm("sarif", "application/sarif+json", ".sarif"),
    Format.MARKDOWN: ReportForm("markdown", "text/markdown; charset=utf-8", ".md"),
    Format.HTML: ReportForm("html", "text/html; charset=utf-8", ".html"),
    Format.CHECKSUMS: ReportForm("checksums", "text/plain; charset=utf-8", ".sha256"),
}
