"""Says why a shipped file differs from its rebuild, from what the two record of their making.

In the findings, A is the rebuild and B is the shipped file. A reason is only ever advice: it
changes neither a verdict nor an impact.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bitcode.comparison import Clue, Comparison, Finding, Impact, Kind, PartStatus, Row
from bitcode.wording import clipped, counted, listed
from workers.model.shipped import ShippedReason

_Sign = tuple[ShippedReason, str]

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
# With -grecord-command-line, the arguments follow the compiler's name in one string.
_PRODUCER = re.compile(r"((?:[^/]{0,60}\bversion \d|LLVM\d|dxc|GNU C|GCC: ).*?)( [-/].*)?")
_ARGUMENTS = {"dx.source.args", "dx.source.defines", "llvm.commandline", ".GCC.command.line"}
_ARGUMENT_RECORDS = ("ARGUMENT", "OpModuleProcessed")
_DEBUG_PARTS = ("ILDB", ".debug_info")
_OPTIONS_NOTED = "// OpModuleProcessed "


@dataclass(frozen=True)
class _Change:
    """A finding, read as what only the rebuild records and what only the shipped file does."""

    finding: Finding
    root: str

    @cached_property
    def rows(self) -> list[Row]:
        return [row for row in self.finding.rows if not row.context]

    @cached_property
    def strings(self) -> tuple[list[str], list[str]]:
        ours = dict.fromkeys(s for row in self.rows for s in _QUOTED.findall(row.a or ""))
        theirs = dict.fromkeys(s for row in self.rows for s in _QUOTED.findall(row.b or ""))
        return [s for s in ours if s not in theirs], [s for s in theirs if s not in ours]

    def field_differs(self, name: str) -> bool:
        pattern = re.compile(rf"\b{name}\b[^,)]*")
        return any(
            row.a and row.b and pattern.findall(row.a) != pattern.findall(row.b)
            for row in self.rows
        )

    def paths(self) -> tuple[str, str] | None:
        """Gives one file's or folder's path, as the rebuild and the shipped file have it."""
        ours, theirs = self.strings
        places = [s for s in theirs if re.match(r"/|[A-Za-z]:[/\\]", s)]
        by_name = {_name(s): s for s in theirs if "." in _name(s) and " -" not in s}
        for path in ours:
            if _name(path) in by_name:
                return path, by_name[_name(path)]
            if places and f"{path}/".startswith(f"{self.root}/"):
                return path, places[0]
        return None


def recorded_reasons(comparison: Comparison, root: str) -> dict[ShippedReason, str]:
    """Gives each reason for which there is evidence, with that evidence in a few words."""
    found: dict[ShippedReason, str] = {}
    for part in comparison.parts:
        if part.name in _DEBUG_PARTS and part.status in (PartStatus.ADDED, PartStatus.REMOVED):
            found[ShippedReason.FLAGS] = _only_one_has_debug_info(part.status is PartStatus.ADDED)
    for finding in comparison.findings:
        if finding.kind in (Kind.CHANGED, Kind.ADDED, Kind.REMOVED):
            for reason, evidence in _signs(_Change(finding, root)):
                found.setdefault(reason, evidence)
    return {reason: found[reason] for reason in ShippedReason if reason in found}


def _signs(change: _Change) -> Iterator[_Sign]:
    finding = change.finding
    if (finding.part, finding.record) == ("header", "DIGEST"):
        states = change.rows[0]
        yield (
            ShippedReason.UNSIGNED,
            f"the rebuild is {states.a} and the shipped file is {states.b}",
        )
    elif finding.record == "GENERATOR" or finding.part == "VERS":
        yield ShippedReason.COMPILER, f"the generator was {_contrast(change.rows)}"
    elif (finding.part, finding.record) == ("header", "VERSION") or finding.record == "TRIPLE":
        yield ShippedReason.FLAGS, f"the target was {_contrast(change.rows)}"
    elif finding.record in _ARGUMENT_RECORDS or _ARGUMENTS & {finding.part, *finding.names}:
        yield _of_arguments(change)
    elif finding.record in ("SOURCE", "OpSource", "DebugSource"):
        yield from _of_source(change)
    elif finding.impact is Impact.DEBUG:
        yield from _of_debug_info(change)
    elif (paths := change.paths()) and paths[0].startswith(change.root):  # As from __FILE__.
        yield _of_paths(*paths)


def _of_source(change: _Change) -> Iterator[_Sign]:
    lines = [text for row in change.rows for text in (row.a, row.b) if text]
    # glslang writes some of its options at the top of the source that it embeds.
    options = [line for line in lines if line.startswith(_OPTIONS_NOTED)]
    if options:
        yield ShippedReason.FLAGS, clipped(options[0].removeprefix(_OPTIONS_NOTED))
    finding = change.finding
    if Clue.SOURCE in finding.clues:
        if len(options) < len(lines) or not lines:
            differs = f"differs in {counted(finding.count, 'line')}"
            yield ShippedReason.SOURCE, f"{listed(finding.names)} {differs}"
    elif paths := change.paths():
        yield _of_paths(*paths)


def _of_arguments(change: _Change) -> _Sign:
    ours, theirs = change.strings
    if (paths := change.paths()) and sorted(map(_name, ours)) == sorted(map(_name, theirs)):
        return _of_paths(*paths)
    return ShippedReason.FLAGS, _other_words(ours, theirs) or clipped(change.finding.summary)


def _of_debug_info(change: _Change) -> Iterator[_Sign]:
    finding = change.finding
    if finding.record == "COMPILE_UNIT" and finding.kind is not Kind.CHANGED:
        yield ShippedReason.FLAGS, _only_one_has_debug_info(finding.kind is Kind.ADDED)
        return
    ours, theirs = (next(filter(None, map(_PRODUCER.fullmatch, s)), None) for s in change.strings)
    if ours and theirs and ours[1] != theirs[1]:
        yield ShippedReason.COMPILER, f"{clipped(theirs[1])} then, {clipped(ours[1])} now"
    elif ours and theirs:
        yield ShippedReason.FLAGS, _other_words((ours[2] or "").split(), (theirs[2] or "").split())
    if change.field_differs("isOptimized"):
        yield ShippedReason.FLAGS, "only one is optimised"
    if finding.record == "FILE" and change.field_differs("checksum"):
        yield ShippedReason.SOURCE, "its checksum differs"
    if paths := change.paths():
        yield _of_paths(*paths)


def _of_paths(ours: str, theirs: str) -> _Sign:
    return ShippedReason.PATH, f"{clipped(theirs, 200)} then, {clipped(ours, 200)} now"


def _only_one_has_debug_info(shipped: bool) -> str:
    return f"only the {'shipped file' if shipped else 'rebuild'} has debug info"


def _other_words(ours: Sequence[str], theirs: Sequence[str]) -> str:
    sides = {"then": (theirs, set(ours)), "now": (ours, set(theirs))}
    only = {when: [clipped(w) for w in a if w not in b] for when, (a, b) in sides.items()}
    return ", ".join(f"{listed(words, 4, ' ')} {when}" for when, words in only.items() if words)


def _contrast(rows: Sequence[Row]) -> str:
    ours, theirs = (rows[0].a, rows[0].b) if rows else (None, None)
    return f"{clipped(theirs or 'none')} then, {clipped(ours or 'none')} now"


def _name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
