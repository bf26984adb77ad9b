"""`shaderaudit diff`: explains how two artifacts, or two folders of them, differ.

Scripts call it for one pair at a time, so that case imports neither the policy nor the reports.
"""

import gc
from argparse import Namespace
from functools import partial
from pathlib import Path

import bitcode
from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.parsing import CommandParser, number
from app.diffing.artifacts import compare_files, on_all_cores, open_artifact
from app.reports.comparison_text import pair_document, pair_lines
from app.reports.terminal import print_json, print_lines

FORMS = ("text", "json", "junit", "sarif", "markdown", "html")
FAIL_ON = ("any", "debug", "code", "never")


def configure(parser: CommandParser) -> None:
    add = parser.runs(diff).add_argument
    add("a", metavar="A", type=Path, help="An artifact, a folder of them, or a recording.")
    add("b", metavar="B", type=Path, help="The same from another build.")
    add("--format", choices=FORMS, default="text", help="The form on stdout; text by default.")
    for option, metavar, explained in (
        ("--report", "[FORM=]FILE", "Also write the report here."),
        ("--include", "PATTERN", "In folders, compare only these files."),
        ("--exclude", "PATTERN", "In folders, leave these files out."),
    ):
        add(option, action="append", default=[], metavar=metavar, help=f"{explained} Repeatable.")
    add("--fail-on", choices=FAIL_ON, default="any", help="The mildest impact that exits 1.")
    add("--detail", action="store_true", help="Show each file, and its records side by side.")
    add("--seconds", **number(1, 999_999), default=60, help="Limit for each pair; 60 by default.")


def diff(given: Namespace) -> int:
    """Explain how two artifacts, or two folders of them, differ."""
    gc.set_threshold(100_000)  # Comparing makes a great many objects, and hardly any garbage.
    if given.a.is_dir() and given.b.is_dir():
        return _report(given, None)
    if given.include or given.exclude:
        raise TroubleError("--include and --exclude choose among the files of two folders")
    if _is_recording(given.a) and _is_recording(given.b):
        return _recordings(given)
    with on_all_cores() as start:
        found = compare_files(given.a, given.b, given.seconds, start)
    if given.format == "text":
        print_lines(pair_lines(f"{given.a} and {given.b}", found, detail=given.detail))
    if given.report or given.fail_on != "any" or given.format not in ("text", "json"):
        return _report(given, found)
    if given.format == "json":
        print_json(pair_document(found))
    return PASSED if found.identical else DIFFERENT


def _is_recording(file: Path) -> bool:
    """`record` writes these two keys at the start of its JSON. A pipe can be read only once."""
    if not file.is_file():
        return False
    with open_artifact(file) as data:
        start = data[:16384].replace(b"\0", b"")  # Windows may have saved it as UTF-16.
    is_json = start.lstrip(b"\xef\xbb\xbf\xff\xfe \r\n\t").startswith(b"{")
    return is_json and b'"recorded_root"' in start and b'"builds"' in start


def _recordings(given: Namespace) -> int:
    from app.recording.divergence import compare_recordings
    from app.reports.recordings_text import divergence_lines

    if given.report or given.format not in ("text", "json"):
        raise TroubleError("two recordings are compared as text or JSON, on stdout")
    found = compare_recordings(given.a, given.b)
    if given.format == "json":
        print_json(found.model_dump(mode="json"))
    else:
        print_lines(divergence_lines(found, detail=given.detail))
    return PASSED if found.identical or given.fail_on == "never" else DIFFERENT


def _report(given: Namespace, pair: bitcode.Comparison | None) -> int:
    """Judges and reports the pair that was compared, or else compares the folders first."""
    from app.diffing.folders import ComparedFiles, compare_folders
    from app.diffing.report import folders_document, make_report, report_files, write_outputs

    files = report_files(given.report)
    if pair:
        compared = ComparedFiles({given.b.as_posix(): pair}, [], [], 0)
    else:
        patterns = {"include": given.include, "exclude": given.exclude}
        compared = compare_folders(given.a, given.b, **patterns, seconds=given.seconds)
    report = make_report(str(given.a), str(given.b), compared, given.fail_on)
    document = partial(pair_document, pair) if pair else partial(folders_document, report, compared)
    shown = None if pair and given.format == "text" else given.format
    write_outputs(report, document, shown, files, detail=given.detail)
    return PASSED if report.passed else DIFFERENT
