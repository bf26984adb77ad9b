"""Keeps a job's reports, and hands them out with its files and a signed attestation."""

import hashlib
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, TYPE_CHECKING

from app.inputs.selection import Selection
from app.model.outputs import DIGEST, is_proved, kept_files, proved_outputs
from app.model.report import BuildReport, JobState, Report
from app.reports.forms import FORMS, Format
from app.reports.omissions import noun
from app.reports.terminal import say, warn
from bitcode.wording import counted
from workers.errors import TroubleError
from workers.model.results import Output


class ReportSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, int] = {}

    def put(self, build: BuildReport) -> None:
        """A later report of a build takes the place of an earlier one."""
        self._places[build.number] = self._file.seek(0, 2)
        self._file.write(build.model_dump_json().encode() + b"\n")

    def get(self, number: int) -> BuildReport:
        self._file.seek(self._places[number])
        return BuildReport.model_validate_json(self._file.readline())

    def builds(self) -> Iterator[BuildReport]:
        return map(self.get, sorted(self._places))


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
            stream.writelines(encoded(form.render(report)))


def write_reports(
    report: Report, shown: Format, files: Sequence[tuple[Format, Path]], *, verbose: bool = True
) -> None:
    # Files come first, since whoever reads stdout may stop early.
    write_files(report, files)
    if shown is Format.TEXT:
        from app.reports.forms.text import print_report

        print_report(report, verbose=verbose)
    else:
        sys.stdout.buffer.writelines(encoded(shown.render(report)))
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


def encoded(pieces: Iterable[str]) -> Iterator[bytes]:
    return (piece.encode(errors="backslashreplace") for piece in pieces)


def plain_name(name: str) -> str:
    """Fit to be one file's name on any system."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:80].strip("_.")


if TYPE_CHECKING:
    from app.attestation.signatures import PrivateKey


@dataclass(frozen=True, slots=True)
class AttestationRequest:
    path: Path
    key: "PrivateKey | None"
    """None leaves the signing to the service."""


def request_attestation(
    path: Path | None, key: Path | None, *, has_service: bool
) -> AttestationRequest | None:
    """Reads `--attest` and `--key`. It fails now, rather than after an hour's audit."""
    if path is None:
        if key:
            raise TroubleError("--key signs an attestation: say where it goes with --attest FILE")
        return None
    if key is None and not has_service:
        raise TroubleError("--attest needs --key FILE: an ECDSA P-256 or Ed25519 private key")
    if path.is_dir() or (key and path.resolve() == key.resolve()):
        raise TroubleError(f"--attest {path}: that is {'a folder' if path.is_dir() else 'the key'}")
    # Loading the library takes a twentieth of a second, which most jobs need not spend.
    from app.attestation.signatures import read_private_key

    return AttestationRequest(path, read_private_key(key) if key else None)


def refuse_key_among(selection: Selection, key: Path) -> None:
    """A build could read the key, and could write it into an output or a log."""
    secret = key.resolve()
    for file in selection.files:
        if (selection.root / file).resolve() == secret:
            raise TroubleError(f'the key is among the files that builds see: --exclude "{file}"')


def write_attestation(
    report: Report, wanted: AttestationRequest, download: Callable[[Path], None] | None
) -> None:
    """Always replaces the file, so that an earlier job's attestation cannot pass for this one's."""
    from app.attestation.statement import attest

    summary = report.summary
    wanted.path.parent.mkdir(parents=True, exist_ok=True)
    with wanted.path.open("w", encoding="ascii", newline="") as file:
        file.writelines(attest(report, wanted.key) if wanted.key else ())
    if download and not wanted.key and summary.state is JobState.DONE:
        download(wanted.path)
    proved = sum(is_proved(summary, build) for build in report.builds())
    total = summary.total + summary.unaudited
    tell = say if proved == total else warn
    tell(f"Attested {proved:,} of {counted(total, noun(summary))} in {wanted.path}")


def save_outputs(report: Report, folder: Path, fetch: Fetch) -> None:
    """Lays the outputs out as they are under the root. Raises if any could not be had."""
    saved: dict[str, str] = {}
    lost: list[str] = []
    for build in report.builds():
        for output in proved_outputs(report.summary, build):
            path = output.path
            if saved.get(path, output.digest) != output.digest:
                path = f"{build.number}-{plain_name(build.name)}/{path}"
                warn(f"Several builds write {output.path}, so that of {build.name} is at {path}")
            if path in saved or _save(output, folder, path, fetch):
                saved[path] = output.digest
            else:
                lost.append(path)
    say(f"Saved {counted(len(saved), 'reproducible output')} in {folder}")
    if lost:
        raise TroubleError(f"{counted(len(lost), 'output')} could not be saved, such as {lost[0]}")


def _save(output: Output, folder: Path, path: str, fetch: Fetch) -> bool:
    """The path and the digest come from a server, so neither is taken on trust."""
    forms = PurePosixPath(path), PureWindowsPath(path)
    if any(form.anchor or ".." in form.parts for form in forms):
        return False
    if not re.fullmatch(DIGEST, output.digest):
        return False
    target = folder / path
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        draft = Path(scratch, "output")
        if not fetch(output.digest, draft):
            return False
        with draft.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != output.digest:
                return False
        draft.replace(target)
    return True
