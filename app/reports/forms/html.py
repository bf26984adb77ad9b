"""The report as one HTML file that needs nothing else."""

from collections.abc import Iterator

from app.model.report import Report
from app.reports.outline import outline
from app.reports.web.rendering import environment


def render(report: Report) -> Iterator[str]:
    template = environment().get_template("report.html")
    yield from template.generate(
        job=report.summary, outline=outline(report), not_run=report.not_run
    )
