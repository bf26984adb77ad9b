"""Checks an attestation's signatures, and looks files up among its subjects.

A file that is not attested itself is opened. An archive then counts as a folder of its members. In
a pack, a program or a generated source, only the shaders can be found, and each must be attested.
"""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath

import bitcode
from app.attestation.signatures import EnvelopeError, PublicKey, unseal
from app.attestation.statement import PREDICATE_TYPE, STATEMENT_TYPE, Statement
from bitcode.slices import Bytes, digest

MAX_LINE_BYTES = 64 << 20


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
    """For a file inside another, its names follow the path, as in `game.zip > sky.spv`."""
    sha256: str
    subject: AttestedFile | None
    fault: str = ""
    """Why it has no subject."""
    pack: str | None = None
    """The file in which it was found by searching. The bytes around it are not attested."""


@dataclass(slots=True)
class _JobStatements:
    """Which of one job's statements an attestation has."""

    failed: bool
    numbers: set[int] = field(default_factory=set)
    last: int | None = None


class AttestedFiles:
    """All that an attestation vouches for. One line that is not sound raises EnvelopeError."""

    def __init__(self, file: Path, keys: Sequence[PublicKey], project: str | None = None) -> None:
        self._by_digest: dict[str, AttestedFile] = {}
        self._by_ending: defaultdict[tuple[str, ...], dict[str, list[AttestedFile]]]
        self._by_ending = defaultdict(dict)
        self._unseen: dict[str, dict[str, None]] = {}
        """For each digest, the names of its subjects that no checked file has stood for."""
        self._jobs: dict[object, _JobStatements] = {}
        self._is_of_whole_build = False
        with file.open("rb") as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES), b""), 1):
                if text := line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"):
                    try:
                        self._add(_statement(*unseal(text, keys), project), number)
                    except EnvelopeError as error:
                        raise EnvelopeError(f"line {number} of {file} {error}") from None
        if not self._by_digest:
            raise EnvelopeError(f"{file} holds no statement, as when no build of a job passed")

    def check(self, path: Path, contents: Bytes) -> list[FileCheck]:
        """Checks a file, or else what it holds. Raises BitcodeError if it holds too much."""
        parts = Path(os.path.abspath(path)).parts  # noqa: PTH100 (links keep their own names)
        own = self._look_up(str(path), parts, digest(contents).hex(), None)
        if own.subject or self._namesakes(parts):
            return [own]
        return list(self._check_inside(str(path), contents))

    def absent(self) -> list[str]:
        """Names the attested files for which no file that was checked can stand."""
        return sorted({name for names in self._unseen.values() for name in names})

    def gap(self) -> str | None:
        """Says why the attestation does not cover all the final files of its jobs."""
        for job in self._jobs.values():
            if job.failed:
                return "its job did not pass, so some final files may have no statement"
            if not job.numbers:
                return "its lines are not numbered, so a removed one would not show: attest again"
            if len(job.numbers) != job.last:
                return "some lines of the attestation have been removed"
        return None

    def _check_inside(self, path: str, contents: Bytes) -> Iterator[FileCheck]:
        # For each file that is open, from the outermost in: the pack that its members lie in.
        packs: list[str | None] = [None]
        for held, following in pairwise(chain(bitcode.unpack(contents), [None])):
            if held is None or held.depth >= len(packs):
                continue  # It lies in a file that has been judged whole.
            del packs[held.depth + 1 :]
            label = " > ".join([path, *held.member])
            parts = tuple(re.split(r"[/\\]", held.member[-1])) if held.member else ()
            # A member that cannot be unpacked has no contents, and must not pass for an empty file.
            sha256 = "" if held.error and not len(held.contents) else held.sha256
            found = self._look_up(label, parts, sha256, packs[-1])
            has_members = following is not None and following.depth > held.depth
            # All that a whole build ships is attested, so nothing of it may go unchecked.
            may_open = held.is_archive or not (held.is_shader or self._is_of_whole_build)
            if held.error and not found.subject:
                yield FileCheck(label, found.sha256, None, f"it cannot be read whole: {held.error}")
            elif has_members and may_open and not (found.subject or self._namesakes(parts)):
                packs.append(packs[-1] or (None if held.is_archive else label))
            else:
                yield found

    def _look_up(
        self, label: str, parts: tuple[str, ...], sha256: str, pack: str | None
    ) -> FileCheck:
        """Finds a file's subject. It may have been renamed, but not to another subject's name."""
        namesakes, other = self._namesakes(parts), self._by_digest.get(sha256)
        if subjects := namesakes.get(sha256):
            # Files may have equal contents, and then each name needs a file of its own.
            unseen = self._unseen.get(sha256, {})
            subject = next((each for each in subjects if each.name in unseen), subjects[0])
            unseen.pop(subject.name, None)
            return FileCheck(label, sha256, subject, pack=pack)
        if other and not namesakes:
            # A store that names files by their contents holds equal ones once.
            self._unseen.pop(sha256, None)
            return FileCheck(label, sha256, other, pack=pack)
        if other:
            fault = f"it has the contents that are attested for {other.name}"
        elif namesakes:
            namesake = next(iter(namesakes.values()))[0]
            fault = f"its SHA-256 is not the one attested for {namesake.name}"
        else:
            fault = "no statement has its name or its SHA-256"
        return FileCheck(label, sha256, None, fault, pack)

    def _namesakes(self, parts: tuple[str, ...]) -> dict[str, list[AttestedFile]]:
        """Gives, by digest, the subjects whose paths share the longest ending with this one."""
        endings = (self._by_ending.get(parts[at:]) for at in range(len(parts)))
        return next(filter(None, endings), {})

    def _add(self, statement: Statement, line: int) -> None:
        said = statement.predicate
        self._is_of_whole_build |= said.job.whole_build
        key = said.job.project, said.job.id, said.job.finished_at
        job = self._jobs.setdefault(key, _JobStatements(said.job.passed is False))
        if said.number:
            job.numbers.add(said.number)
            job.last = said.number if said.is_last else job.last
        gist = said.build, said.run_count, said.reused, said.job.project, said.job.commit
        for resource in statement.subject:
            subject = AttestedFile(resource.name, resource.digest.sha256, line, *gist)
            self._by_digest.setdefault(subject.sha256, subject)
            self._unseen.setdefault(subject.sha256, {})[subject.name] = None
            parts = PurePosixPath(subject.name).parts
            for at in range(len(parts)):
                self._by_ending[parts[at:]].setdefault(subject.sha256, []).append(subject)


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
