"""Writes what `diff` found in each form that was asked for."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import bitcode
from app.client.outputs import report_file, write_files, write_reports
from app.diffing.folders import ComparedFiles
from app.diffing.pair_text import pair_lines
from app.model.files import only_in
from app.model.report import Report
from app.reports import build_phrases, file_text
from app.reports.forms import Format
from app.reports.inert import inert
from app.reports.terminal import Line, Style, print_json, print_lines
from workers.errors import TroubleError


def report_files(written: Sequence[str]) -> list[tuple[Format, Path]]:
    files = [*map(report_file, written)]
    if any(form is Format.CHECKSUMS for form, _ in files):
        raise TroubleError("--report: diff builds nothing, so it has no checksums to write")
    return files


def write_outputs(
    report: Report,
    document: Callable[[], object],
    shown: str | None,
    files: Sequence[tuple[Format, Path]],
    *,
    detail: bool,
) -> None:
    """All forms are those of `check`, but JSON, which `document` gives."""
    for form, path in files:
        if form is Format.JSON:
            path.write_text(json.dumps(document(), indent=2) + "\n", encoding="utf-8")
    write_files(report, [(form, path) for form, path in files if form is not Format.JSON])
    if shown == Format.JSON:
        print_json(document())
    elif shown == Format.TEXT and detail:
        print_lines(map(inert, _every_file(report)))
    elif shown:
        write_reports(report, Format(shown), ())


def folders_document(report: Report, compared: ComparedFiles) -> dict[str, object]:
    names: dict[str | None, list[str]] = {}
    for file in report.builds():
        names.setdefault(file.problem, []).append(file.name)
    known = dict.fromkeys(fault for file in report.builds() for fault in file.known)
    return {
        **asdict(bitcode.merge(compared.comparisons.items())),
        "known": [*map(asdict, known)],
        "passed": report.summary.passed,
        "total": report.summary.total,
        "left_out": compared.left_out,
        "only_in_a": compared.only_in_a,
        "only_in_b": compared.only_in_b,
        "problems": [
            {"id": each.id, "impact": each.impact, "summary": each.summary, "files": names[each.id]}
            for each in report.summary.problems
            if not only_in(each)
        ],
    }


def _every_file(report: Report) -> Iterator[Line]:
    yield from [*file_text.heading(report.summary), Line()]
    differing = [(file, file.comparison) for file in report.builds() if file.comparison]
    differing.sort(key=lambda each: (bool(only_in(each[0])), -each[1].impact.rank))
    for file, comparison in differing:
        if only_in(file):
            yield Line(
                ("✗ ", Style.RED), (file.name, Style.BOLD), "   ", build_phrases.runs_phrase(file)
            )
        else:
            yield from [*pair_lines(file.name, comparison, detail=True), Line()]
