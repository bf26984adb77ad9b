"""Decodes SPIR-V words into instructions, with the grammar that scripts/spirv_grammar.py writes."""

import json
import re
import sys
from array import array
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.wording import decoded


class GrammarRule(NamedTuple):
    """An instruction or an enumerant, and the operands that follow it."""

    name: str
    roles: tuple[str, ...]


def _forms(rows: dict[str, str]) -> dict[int, GrammarRule]:
    split = ((int(number), row.split()) for number, row in rows.items())
    return {number: GrammarRule(words[0], tuple(words[1:])) for number, words in split}


_TABLE = json.loads(Path(__file__).with_name("grammar.json").read_bytes())

CORE = _forms(_TABLE["core"])
SETS = {name: _forms(rows) for name, rows in _TABLE["sets"].items()}
VALUES = {name: _forms(rows) for name, rows in _TABLE["values"].items()}
MASKS = {name: _forms(rows) for name, rows in _TABLE["masks"].items()}
SHADER_DEBUG_INFO = "NonSemantic.Shader.DebugInfo.100"
DEBUG_SETS = frozenset({"DebugInfo", "OpenCL.DebugInfo.100", SHADER_DEBUG_INFO})


def grammar_name(imported: str) -> str:
    """The key in SETS for an imported set. Later versions of the shader debug info only add."""
    is_version = re.fullmatch(r"NonSemantic\.Shader\.DebugInfo\.\d+", imported)
    return SHADER_DEBUG_INFO if is_version else imported


def is_debug_set(imported: str) -> bool:
    return grammar_name(imported) in DEBUG_SETS


MAGIC = 0x07230203
MAX_INSTRUCTIONS = 1_000_000
MAX_BYTES = 64 << 20

ID, NUMBER, STRING, OPAQUE = "I", "N", "S", "?"
"""Roles. An opaque word is one whose role the grammar does not give: it may be an id."""

NEWER_DEBUG_INFO = "DebugUnknown"
"""The record of a debug instruction that the grammar lacks."""

_MAX_FIXED_OPERANDS = 16
_EXTENDED = ("OpExtInst", "OpExtInstWithForwardRefsKHR")


class SpirvHeader(NamedTuple):
    version: int
    generator: int
    bound: int
    schema: int
    big_endian: bool


class SpirvInstruction(NamedTuple):
    record: str
    """The opcode's name; for debug info, the extended instruction's."""
    result: int
    """0 if it defines no id."""
    refs: tuple[int, ...]
    """The ids that it uses, its type first."""
    shape: tuple[object, ...]
    """The opcode and each operand but the result, with None in the place of each of `refs`."""
    roles: tuple[str, ...]
    """The role of each operand in `shape[1:]`."""
    offset: int
    size: int

    @property
    def strings(self) -> list[str]:
        return [decoded(value) for value in self.shape if isinstance(value, bytes)]


def read_words(data: bytes) -> tuple[SpirvHeader, "array[int]"]:
    if len(data) > MAX_BYTES:
        raise LimitError("the SPIR-V module passes the limit of 64 MiB", MAX_BYTES)
    if len(data) < 20 or len(data) % 4:
        raise MalformedError("the SPIR-V module is cut short", len(data))
    words = array("I", data)
    big_endian = data[0] == MAGIC >> 24
    if big_endian != (sys.byteorder == "big"):
        words.byteswap()
    if words[0] != MAGIC:
        raise MalformedError("the file does not start with SPIR-V's magic number", 0)
    return SpirvHeader(words[1], words[2], words[3], words[4], big_endian), words


class Decoder:
    """Reads instructions in order, as some roles depend on earlier definitions."""

    def __init__(self, header: SpirvHeader, words: "array[int]") -> None:
        self._bound = header.bound
        self._words = words
        self._defined: dict[int, SpirvInstruction] = {}

    def instructions(self, budget: Budget) -> Iterator[SpirvInstruction]:
        words, at = self._words, 5
        for number in range(MAX_INSTRUCTIONS):
            if at == len(words):
                return
            if not number % 256:
                budget.check(4 * at)
            end = at + (words[at] >> 16)
            if not at < end <= len(words):
                raise MalformedError("an instruction is empty or cut short", 4 * at)
            instruction = self._decode_fixed(at, end) or self._decode(at, end)
            if instruction.result:
                if instruction.result in self._defined:
                    raise MalformedError(f"id {instruction.result} is defined twice", 4 * at)
                self._defined[instruction.result] = instruction
            yield instruction
            at = end
        raise LimitError(f"the module has {MAX_INSTRUCTIONS:,} instructions or more", 4 * at)

    def _decode_fixed(self, start: int, end: int) -> SpirvInstruction | None:
        """Decodes a sound instruction whose roles follow from its first word, as most do."""
        if not (form := _fixed_form(self._words[start])):
            return None
        record, result_at, pick_refs, pick_shape, roles = form
        words: tuple[Any, ...] = (self._words[start] & 0xFFFF, *self._words[start + 1 : end], None)
        result, refs = words[result_at] if result_at else 0, pick_refs(words)
        for id_ in (result, *refs) if result_at else refs:
            if not 0 < id_ < self._bound:
                return None
        return SpirvInstruction(
            record, result, refs, pick_shape(words), roles, 4 * start, 4 * (end - start)
        )

    def _decode(self, start: int, end: int) -> SpirvInstruction:
        words = self._words
        opcode = words[start] & 0xFFFF
        record, expected = CORE.get(opcode) or GrammarRule("OpUnknown", ())
        pending = list(reversed(expected))
        result = 0
        refs: list[int] = []
        shape: list[object] = [opcode]
        roles: list[str] = []
        at = start + 1
        while at < end:
            role = pending.pop() if pending else OPAQUE
            if role[-1] == "*":
                pending += (role, *reversed(role[:-1].split("+")))
                continue
            word, size = words[at], 1
            value: object = word
            if role in "TIR":
                if not 0 < word < self._bound:
                    raise MalformedError(f"id {word} is outside the module's bound", 4 * at)
                if role == "R":
                    result, at = word, at + 1
                    continue
                refs.append(word)
                role, value = ID, None
            elif role == STRING:
                value, size = self._string(at, end)
            elif role == NUMBER:
                size = min(self._width(refs[0]), end - at) if record == "OpSwitch" else end - at
                value = tuple(words[at : at + size])
            elif role == "X":
                record, role, pending = self._extended(record, refs[-1], word)
            elif role not in "L?":
                pending = _following(role, word, pending)
            shape.append(value)
            roles.append(role)
            at += size
        return SpirvInstruction(
            record, result, tuple(refs), tuple(shape), tuple(roles), 4 * start, 4 * (end - start)
        )

    def _string(self, start: int, end: int) -> tuple[bytes, int]:
        """A string ends in the first word whose top byte is NUL, and is padded with NULs."""
        last = next((at for at in range(start, end) if not self._words[at] >> 24), None)
        if last is None:
            raise MalformedError("a string has no end", 4 * start)
        chunk = self._words[start : last + 1]
        if sys.byteorder == "big":
            chunk.byteswap()
        text = chunk.tobytes().rstrip(b"\0")
        if b"\0" in text:
            raise MalformedError("a string is padded with something other than NULs", 4 * start)
        return text, len(chunk)

    def _width(self, selector: int) -> int:
        """How many words a literal of the selector's type takes."""
        value = self._defined.get(selector)
        kind = self._defined.get(value.refs[0]) if value and value.refs else None
        return 2 if kind and kind.record == "OpTypeInt" and kind.shape[1:2] == (64,) else 1

    def _extended(self, record: str, imported: int, number: int) -> tuple[str, str, list[str]]:
        """The record's name, the role of the number, and the roles that follow it."""
        source = self._defined.get(imported)
        name = "".join(source.strings) if source and source.record == "OpExtInstImport" else ""
        name = grammar_name(name)
        form = SETS.get(name, {}).get(number)
        # Every operand of a non-semantic instruction is an id, whatever its set.
        any_ids = ["I*"] if name.startswith("NonSemantic.") else []
        if form is None:
            return NEWER_DEBUG_INFO if name == SHADER_DEBUG_INFO else record, "L", any_ids
        return form.name if name in DEBUG_SETS else record, name, any_ids or [*reversed(form.roles)]


_Picker = Callable[[tuple[Any, ...]], tuple[Any, ...]]


@lru_cache(maxsize=1024)
def _fixed_form(first: int) -> tuple[str, int, _Picker, _Picker, tuple[str, ...]] | None:
    """How to take apart a short instruction that has only ids and plain literals.

    Gives its name, the place of its result, pickers of its `refs` and `shape`, and its roles.
    The pickers are given its opcode and operands, followed by None.
    """
    count, rule = (first >> 16) - 1, CORE.get(first & 0xFFFF)
    if rule is None or count > _MAX_FIXED_OPERANDS:
        return None
    roles = [
        each
        for role in rule.roles
        for each in ([role[0]] * count if role in ("I*", "L*") else [role])
    ]
    places = dict(enumerate(roles[:count], 1))
    if len(places) < count or not {"T", "I", "R", "L"}.issuperset(places.values()):
        return None
    result_at = next((at for at, role in places.items() if role == "R"), 0)
    places.pop(result_at, None)
    return (
        rule.name,
        result_at,
        _picker([at for at, role in places.items() if role != "L"]),
        _picker([0, *(at if role == "L" else -1 for at, role in places.items())]),
        tuple("L" if role == "L" else ID for role in places.values()),
    )


def _picker(places: list[int]) -> _Picker:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _following(role: str, word: int, pending: list[str]) -> list[str]:
    """The roles still to come, last first, after an enumerant. None are known after a new one."""
    if role == "O":
        form = CORE.get(word)
        return (
            [*reversed(form.roles[2:])]
            if form and form.roles[:2] == ("T", "R") and form.name not in _EXTENDED
            else []
        )
    if role in MASKS:
        forms = [MASKS[role].get(1 << bit) for bit in range(word.bit_length()) if word >> bit & 1]
    else:
        forms = [VALUES[role].get(word)]
    if None in forms:
        return []
    return pending + [role for form in reversed(forms) if form for role in reversed(form.roles)]
