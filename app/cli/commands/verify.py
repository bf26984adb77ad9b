"""`shaderaudit verify`: checks files against a signed attestation."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from app.attestation.signatures import EnvelopeError, PublicKey, read_public_keys
from app.attestation.verification import AttestedFiles, FileCheck
from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.parsing import CommandParser
from app.diffing.artifacts import open_artifact
from app.reports.terminal import Line, Style, inert, print_json, print_lines
from bitcode.errors import BitcodeError
from bitcode.wording import counted, link_contents, listed


@dataclass
class _Verification:
    fault: str | None = None
    """Why the attestation proves nothing."""
    files: list[FileCheck] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    incomplete: str | None = None
    """Why `--complete` fails whatever files there are."""

    @property
    def passed(self) -> bool:
        lacks = self.fault or self.absent or self.incomplete
        return not lacks and all(check.subject for check in self.files)


def configure(parser: CommandParser) -> None:
    add = parser.runs(verify).add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="A file, an archive, a pack or a folder.",
    )
    add("--attestation", required=True, type=Path, metavar="FILE", help="As --attest writes it.")
    add(
        "--key",
        required=True,
        action="append",
        type=Path,
        metavar="FILE",
        help="One or more public keys that you trust, in PEM form. Repeatable.",
    )
    add("--project", metavar="NAME", help="Accept only what a service attested for this project.")
    add("--complete", action="store_true", help="Also fail if an attested final file is absent.")
    parser.add_format()


def verify(given: Namespace) -> int:
    """Check that a trusted key signed an attestation, and that it vouches for each file."""
    keys = [key for path in given.key for key in _keys(path, given.project)]
    found = _Verification()
    try:
        attested = AttestedFiles(given.attestation, keys, given.project)
        for path in _files(given.files, but=[given.attestation, *given.key]):
            found.files += _check(attested, path)
        if given.complete:
            found.absent, found.incomplete = attested.absent(), attested.gap()
    except EnvelopeError as error:
        found.fault = str(error)
    except OSError as error:
        raise TroubleError(f"cannot read {error.filename}: {error.strerror}") from error
    if given.format == "json":
        print_json({"passed": found.passed, **asdict(found)})
    else:
        print_lines(map(inert, _lines(found)))
    return PASSED if found.passed else DIFFERENT


def _check(attested: AttestedFiles, path: Path) -> list[FileCheck]:
    # A link is itself attested if the build left it. Any other stands for the file that it names.
    if path.is_symlink():
        found = attested.check(path, link_contents(os.fsencode(os.readlink(path))))
        if found and found[0].subject:
            return found
    with open_artifact(path) as contents:
        try:
            return attested.check(path, contents)
        except BitcodeError as error:
            raise TroubleError(f"{path} is not attested, and cannot be opened: {error}") from error


def _keys(path: Path, project: str | None) -> list[PublicKey]:
    keys = read_public_keys(path)
    projects = sorted({key.project for key in keys if key.project})
    if len(projects) > 1 and project is None:
        raise TroubleError(f"{path} has the keys of {listed(projects)}: name one with --project")
    return keys


def _files(paths: Sequence[Path], but: Sequence[Path]) -> Iterator[Path]:
    """Lists the files to verify, without the attestation and keys that a release may hold."""
    own = {path.resolve() for path in but}
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        found = sorted(p for p in _below(path) if p.resolve() not in own)
        if not found:
            raise TroubleError(f"there is no file to verify in {path}")
        yield from found


def _below(folder: Path) -> Iterator[Path]:
    """Lists a folder's files. Unlike `rglob`, it raises if it cannot read a folder."""
    for path in folder.iterdir():
        # A link to a folder is not followed. Unless it is attested, it fails as unreadable.
        yield from _below(path) if path.is_dir() and not path.is_symlink() else [path]


def _lines(found: _Verification) -> Iterator[Line]:
    if found.fault:
        yield Line(("Failed. ", Style.RED), f"Nothing is verified: {found.fault}.")
        return
    checks = found.files
    for check in checks:
        if subject := check.subject:
            runs = counted(subject.run_count, "run") + ", with earlier jobs'" * subject.reused
            said = f"line {subject.line}: {subject.build} gave {subject.name} in {runs}"
            yield Line(("✓ ", Style.GREEN), check.path, "   ", (said, Style.DIM))
        else:
            yield Line(("✗ ", Style.RED), (check.path, Style.BOLD), "   ", check.fault)
    for name in found.absent:
        yield Line(("✗ ", Style.RED), (name, Style.BOLD), "   it is attested, but absent")
    subjects = [check.subject for check in checks if check.subject]
    files = counted(len(checks), "file")
    if not found.passed:
        failed = len(checks) - len(subjects)
        reasons = [
            failed and f"Not attested: {failed:,} of {files}.",
            found.absent and f"Absent: {counted(len(found.absent), 'file')}.",
            found.incomplete and f"Not complete: {found.incomplete}.",
        ]
        yield Line(("Failed. ", Style.RED), " ".join(map(str, filter(None, reasons))))
        return
    origins = {"project": {s.project for s in subjects}, "commit": {s.commit for s in subjects}}
    origin = "".join(
        f", {what} {listed(known)}"
        for what, values in origins.items()
        if (known := sorted(filter(None, values)))
    )
    if packs := [check.pack for check in checks if check.pack]:
        yield Line(f"In {listed(packs)}, only the shaders are attested, and no byte around them.")
    yield Line(("Verified. ", Style.GREEN), f"Attested as reproducible: {files}{origin}.")
