"""Checks an attestation's signatures, and looks files up among its subjects."""

import codecs
import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from app.attestation.signatures import EnvelopeError, PublicKey, unseal
from app.attestation.statement import PREDICATE_TYPE, STATEMENT_TYPE, Statement

MAX_LINE_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class AttestedFile:
    """A file that a signed statement vouches for, with the gist of that statement."""

    name: str
    sha256: str
    line: int
    build: str
    run_count: int
    reused: bool
    project: str | None
    commit: str | None


@dataclass(frozen=True, slots=True)
class FileCheck:
    path: str
    sha256: str
    subject: AttestedFile | None
    fault: str = ""
    """Why it has no subject."""


class AttestedFiles:
    """All that an attestation vouches for. One line that is not sound raises EnvelopeError."""

    def __init__(self, file: Path, keys: Sequence[PublicKey], project: str | None = None) -> None:
        self._by_digest: dict[str, AttestedFile] = {}
        self._by_ending: defaultdict[tuple[str, ...], dict[str, AttestedFile]] = defaultdict(dict)
        with file.open("rb") as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES), b""), 1):
                if text := line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"):
                    try:
                        self._add(_statement(*unseal(text, keys), project), number)
                    except EnvelopeError as error:
                        raise EnvelopeError(f"line {number} of {file} {error}") from None
        if not self._by_digest:
            raise EnvelopeError(f"{file} holds no statement, as when no build of a job passed")

    def check(self, path: Path) -> FileCheck:
        """A file may have been moved or renamed, but not put in another attested file's place."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        parts = Path(os.path.abspath(path)).parts  # noqa: PTH100 (links keep their own names)
        endings = (self._by_ending.get(parts[at:]) for at in range(len(parts)))
        namesakes = next(filter(None, endings), self._by_digest)
        if subject := namesakes.get(digest):
            return FileCheck(str(path), digest, subject)
        if other := self._by_digest.get(digest):
            fault = f"it has the contents that are attested for {other.name}"
        elif namesakes is self._by_digest:
            fault = "no statement has its name or its SHA-256"
        else:
            fault = f"its SHA-256 is not the one attested for {next(iter(namesakes.values())).name}"
        return FileCheck(str(path), digest, None, fault)

    def _add(self, statement: Statement, line: int) -> None:
        said = statement.predicate
        gist = said.build, said.run_count, said.reused, said.job.project, said.job.commit
        for resource in statement.subject:
            subject = AttestedFile(resource.name, resource.digest.sha256, line, *gist)
            self._by_digest.setdefault(subject.sha256, subject)
            parts = PurePosixPath(subject.name).parts
            for at in range(len(parts)):
                self._by_ending[parts[at:]].setdefault(subject.sha256, subject)


def _statement(payload: bytes, signers: Sequence[PublicKey], project: str | None) -> Statement:
    try:
        statement = Statement.model_validate_json(payload)
        if (statement.type, statement.predicate_type) != (STATEMENT_TYPE, PREDICATE_TYPE):
            raise ValueError
    except ValueError:
        raise EnvelopeError("is signed, but does not say that a build is reproducible") from None
    about = statement.predicate.job.project
    for wanted in ([project], [key.project for key in signers]):
        if None not in wanted and about not in wanted:
            raise EnvelopeError(f"is not about the project {wanted[0]}")
    return statement
