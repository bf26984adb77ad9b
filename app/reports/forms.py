"""The forms that a report can take. Each one's code is loaded when it is first asked for."""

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


@dataclass(frozen=True, slots=True)
class Form:
    module: str
    media_type: str
    suffix: str
    """With its dot."""

    def render(self, report: Report) -> Iterator[str]:
        """The document in pieces, to be written as UTF-8."""
        pieces: Iterator[str] = import_module(f"app.reports.{self.module}").render(report)
        return pieces


FORMS = {
    Format.TEXT: Form("text", "text/plain; charset=utf-8", ".txt"),
    Format.JSON: Form("json", "application/json", ".json"),
    Format.JUNIT: Form("junit", "application/xml", ".xml"),
    Format.SARIF: Form("sarif", "application/sarif+json", ".sarif"),
    Format.MARKDOWN: Form("markdown", "text/markdown; charset=utf-8", ".md"),
    Format.HTML: Form("html", "text/html; charset=utf-8", ".html"),
}
