"""Hands out a finished job: its report in each form asked for, and the files that differ."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from app.client.progress import say, warn
from app.judging.kept import DIGEST, kept_files
from app.judging.report import Report
from app.reports.forms import FORMS, Format
from bitcode.wording import counted
from workers.errors import TroubleError

Fetch = Callable[[str, Path], bool]
"""Copies the artifact with a digest to a path. False if it was not kept."""


def report_file(written: str) -> tuple[Format, Path]:
    """Reads `junit=out.xml`, or `out.xml`. It fails now, rather than after an hour's audit."""
    name, equals, rest = written.partition("=")
    forms = {form.value: form for form in Format}
    suffixes = {FORMS[form].suffix: form for form in Format}
    path = Path(rest if equals and name in forms else written)
    form = forms.get(name) if equals and name in forms else suffixes.get(path.suffix.lower())
    if form is None:
        raise TroubleError(
            f"--report {written}: write FORM=FILE with one of {', '.join(Format)}, "
            f"or end the file's name in {', '.join(suffixes)}"
        )
    if path.is_dir():
        raise TroubleError(f"--report {written}: {path} is a folder, where a file is needed")
    path.parent.mkdir(parents=True, exist_ok=True)
    return form, path


def write_files(report: Report, files: Sequence[tuple[Format, Path]]) -> None:
    for form, path in files:
        with path.open("wb") as stream:
            stream.writelines(_encoded(form, report))


def write_reports(report: Report, shown: Format, files: Sequence[tuple[Format, Path]]) -> None:
    # Files come first, since whoever reads stdout may stop early.
    write_files(report, files)
    if shown is Format.TEXT:
        from app.reports.forms.text import print_report

        print_report(report)
    else:
        sys.stdout.buffer.writelines(_encoded(shown, report))
        sys.stdout.buffer.flush()


def save_artifacts(report: Report, folder: Path, fetch: Fetch) -> None:
    saved = 0
    for build in report.builds():
        own = folder / f"{build.number}-{plain_name(build.name)}"
        for label, digest in kept_files(build):
            name = plain_name(label)
            own.mkdir(parents=True, exist_ok=True)
            if re.fullmatch(DIGEST, digest) and fetch(digest, own / name):
                saved += 1
            else:
                warn(f"{name} of {build.name} was not kept")
    if saved:
        say(f"Saved {counted(saved, 'file')} in {folder}")


def _encoded(form: Format, report: Report) -> Iterator[bytes]:
    return (piece.encode(errors="backslashreplace") for piece in form.render(report))


def plain_name(name: str) -> str:
    """Fit to be one file's name on any system."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:80].strip("_.")
