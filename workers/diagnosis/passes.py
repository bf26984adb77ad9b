"""Names the first pass after which two runs differ, from the compiler's own dumps of its IR."""

import difflib
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from bitcode.wording import clipped
from workers.compilers.family import Family
from workers.diagnosis.repeats import Experiment, ExperimentError, Trial, TrialPair, layouts
from workers.model.conditions import Conditions
from workers.model.notes import Note, NoteKind

MAX_DUMPS = 500_000
MAX_KEPT = 256 << 20
"""Bytes of each stream that are kept on disk for an excerpt. All the rest are only hashed."""
_LONGEST_LINE = 1 << 20
_LONGEST_EXCERPTED = 16 << 20

# What -print-changed says of each pass that it has been told not to print.
_CHATTER = re.compile(rb"^\*\*\* IR .* (?:filtered out|ignored|invalidated) \*\*\*\n", re.M)
# How LLVM prints a metadata node that has no number yet.
_ADDRESS = re.compile(rb"<0x[0-9a-f]{6,16}>")


class Dump(NamedTuple):
    name: str
    """The pass, without the function that it ran on."""
    digest: bytes
    start: int
    end: int


class Dumps:
    """Splits a compiler's stderr into one dump for each pass. Call `feed`, and then `finish`."""

    def __init__(self, file: IO[bytes], family: Family) -> None:
        self._heading = re.compile(family.dump_heading)
        self._last_pass = family.first_dumps[-1] if family.dumps_precede_passes else None
        self.dumps: list[Dump] = []
        self._file = file
        self._partial = bytearray()
        self._name: str | None = None
        self._hash = hashlib.sha256()
        self._start = self._size = 0

    def feed(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data or len(self._partial) > _LONGEST_LINE:
            end = self._partial.rfind(b"\n") + 1 or len(self._partial)
            self._take(bytes(self._partial[:end]))
            del self._partial[:end]

    def finish(self) -> None:
        self._take(bytes(self._partial))
        self._close_dump()

    def lines(self, dump: Dump | None) -> list[str]:
        """Its text, or nothing if that was not kept."""
        if dump is None or dump.end > MAX_KEPT or dump.end - dump.start > _LONGEST_EXCERPTED:
            return []
        self._file.seek(dump.start)
        return self._file.read(dump.end - dump.start).decode(errors="replace").splitlines()

    def _take(self, text: bytes) -> None:
        text, at = _ADDRESS.sub(b"<address>", _CHATTER.sub(b"", text)), 0
        for heading in self._heading.finditer(text):
            self._add(text[at : heading.start()])
            self._close_dump()
            name = heading[1].decode(errors="replace").replace("\0", "")
            if self._last_pass is not None:
                name, self._last_pass = self._last_pass, name
            self._name = sys.intern(re.sub(r"^(\S+) on .*", r"\1", name)[:200])
            at = heading.start()
        self._add(text[at:])

    def _add(self, text: bytes) -> None:
        if self._name is not None:  # What comes before the first dump is the front end's warnings.
            self._hash.update(text)
            self._size += len(text)
            if self._size <= MAX_KEPT:
                self._file.write(text)

    def _close_dump(self) -> None:
        if len(self.dumps) == MAX_DUMPS:
            raise ExperimentError(f"The compiler printed more than {MAX_DUMPS:,} dumps.")
        if self._name is not None:
            self.dumps.append(Dump(self._name, self._hash.digest(), self._start, self._size))
        self._hash, self._start = hashlib.sha256(), self._size


MAX_RUNS = 32
_EXCERPT_LINES = 16
_CONTEXT = 2
_WINDOW = 60

_TITLED = re.compile(r"(?P<title>.+) \((?P<name>[\w.-]+)\)")


@dataclass(frozen=True, slots=True)
class PassFinding:
    name: str | None = None
    excerpt: list[str] = field(default_factory=list)
    note: Note | None = None
    title: str | None = None
    before: list[str] = field(default_factory=list)
    """The last dump on which the two runs agree."""
    is_first: bool = False
    """No dump came before this pass's, so its input may have differed already."""


def find_pass(experiment: Experiment, pair: TrialPair, flags: Iterable[str] = ()) -> PassFinding:
    """Names the first pass after which the dumps of two runs differ.

    Printing changes the heap, so two runs that end differently must be found anew.
    """
    step = pair.step
    family, name = experiment.recipe.steps[step - 1].family, experiment.recipe.commands[step - 1][0]
    if family.opaque:  # It is no compiler, and has no passes.
        return PassFinding()
    if not family.dump_flags:
        return PassFinding(note=Note(kind=NoteKind.NO_DUMPS, subject=name))
    experiment = experiment.with_flags([*family.dump_flags, *flags], step)

    def run(conditions: Conditions, dumps: Dumps) -> Trial:
        trial = experiment.run(conditions, step=step, on_stderr=dumps.feed)
        dumps.finish()
        return trial

    with TemporaryFile() as file_a:
        first = run(pair.a.conditions, a := Dumps(file_a, family))
        if not a.dumps:
            raise ExperimentError("The compiler printed no dumps.")
        for conditions in islice(_rivals(pair), MAX_RUNS):
            with TemporaryFile() as file_b:
                other = run(conditions, b := Dumps(file_b, family))
                if other.digest != first.digest and TrialPair(first, other).step == step:
                    return _first_difference(a, b, family.first_dumps)
    raise ExperimentError(f"With dumps on, {MAX_RUNS} more runs all gave one output.")


def _rivals(pair: TrialPair) -> Iterator[Conditions]:
    yield pair.b.conditions
    yield from layouts(pair.b.conditions)


def _first_difference(a: Dumps, b: Dumps, first_dumps: tuple[str, ...]) -> PassFinding:
    begun = False
    for index, (x, y) in enumerate(zip_longest(a.dumps, b.dumps)):
        name = (x or y).name
        if x and y and x.digest == y.digest:
            begun = begun or name.endswith(first_dumps[-1:])
            continue
        excerpt = _excerpt(a.lines(x), b.lines(y))
        if not begun and name.endswith(first_dumps):
            return PassFinding(None, excerpt, Note(kind=NoteKind.BEFORE_ANY_PASS))
        note = None if index else Note(kind=NoteKind.IN_FIRST_PASS)
        before = a.lines(a.dumps[index - 1])[1:] if index else []
        if titled := _TITLED.fullmatch(name):
            return PassFinding(titled["name"], excerpt, note, titled["title"], before, not index)
        return PassFinding(name, excerpt, note, before=before, is_first=not index)
    return PassFinding(note=Note(kind=NoteKind.AFTER_ALL_PASSES))


def _excerpt(a: list[str], b: list[str]) -> list[str]:
    """A unified diff of a window at the first difference. A whole dump could take minutes."""
    if not a or not b:
        return []
    at = next((n for n, (x, y) in enumerate(zip_longest(a, b)) if x != y), 0)
    window = slice(max(at - _CONTEXT, 0), at + _WINDOW)
    diff = difflib.unified_diff(a[window], b[window], n=_CONTEXT, lineterm="")
    return list(islice(_tidied(islice(diff, 2, None), a[0]), _EXCERPT_LINES))


def _tidied(diff: Iterable[str], heading: str) -> Iterator[str]:
    """Puts the dump's heading in place of line numbers, and cuts long runs of `-` or `+` lines."""
    title, run, previous = f" {heading.strip('*;#: ')}", 0, ""
    for line in diff:
        run, previous = run + 1 if line[0] == previous else 1, line[0]
        if line.startswith("@@"):
            line, title = f"@@{title}", ""
        if run <= _EXCERPT_LINES // 4:
            yield clipped(line.replace("\0", ""), 240)
