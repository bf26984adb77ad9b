"""The report as one HTML file that needs nothing else, drawn by the dashboard's templates."""

from collections.abc import Iterator

from app.dashboard.views.rendering import environment
from app.judging.report import Report
from app.reports.outline import outline


def render(report: Report) -> Iterator[str]:
    template = environment().get_template("report.html")
    yield from template.generate(job=report.summary, outline=outline(report))
