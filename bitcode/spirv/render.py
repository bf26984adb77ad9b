"""Writes instructions as an assembler would, with names in the place of ids where there are any."""

import struct
from bisect import bisect_right
from functools import cached_property

from bitcode.comparison import Location
from bitcode.spirv.module import SpirvModule, is_opaque
from bitcode.spirv.reader import (
    CORE,
    ID,
    MASKS,
    NEWER_DEBUG_INFO,
    NUMBER,
    OPAQUE,
    SETS,
    STRING,
    VALUES,
    SpirvInstruction,
)
from bitcode.wording import clipped, decoded, shortest_decimal

_FLOATS = {16: "<e", 32: "<f", 64: "<d"}
_MAX_OPERANDS = 40
# Debug instructions that may have a name as their first operand, after their type and their set.
_NAMED_NODES = ("DebugType", "DebugFunction", "DebugLocalVariable", "DebugGlobalVariable")


class Renderer:
    def __init__(self, module: SpirvModule) -> None:
        self.module = module
        self._labels: dict[tuple[int, int], str] = {}

    def line(self, position: int) -> str:
        each = self.module.instructions[position]
        if not each.result or (
            each.record.startswith("Debug") and position not in self.module.preamble
        ):
            return self.operation(position)
        return f"%{self.module.names.get(each.result, each.result)} = {self.operation(position)}"

    def operation(self, position: int) -> str:
        return " ".join(self.words(position))

    def words(self, position: int) -> list[str]:
        """The instruction without its result."""
        each = self.module.instructions[position]
        refs = iter(each.refs)
        operands = [
            self.label(next(refs)) if role == ID else self._literal(each, role, value)
            for role, value in zip(each.roles[:_MAX_OPERANDS], each.shape[1:], strict=False)
        ]
        if each.record.startswith("Debug"):
            operands = operands[2 if each.record == NEWER_DEBUG_INFO else 3 :]
        name = f"Op{each.shape[0]}" if each.record == "OpUnknown" else each.record
        return [name, *operands, *["…"] * (len(each.roles) > _MAX_OPERANDS)]

    def label(self, id_: int, depth: int = 3) -> str:
        """An id as an operand: its name, or a short account of a type or a constant."""
        if (id_, depth) not in self._labels:
            self._labels[id_, depth] = self._label(id_, depth)
        return self._labels[id_, depth]

    def _label(self, id_: int, depth: int) -> str:
        each = self.module.definition(id_)
        if name := self.module.names.get(id_):
            return f"%{clipped(name)}"
        if each is None or not depth or is_opaque(each):
            return f"%{id_}"
        if STRING in each.roles:
            return _quoted(each.strings[0])
        if not each.record.startswith(("OpType", "OpConstant", *_NAMED_NODES)):
            return f"%{id_}"
        inner = [self.label(ref, depth - 1) for ref in each.refs[:5]]
        match each.record, each.shape[1:]:
            case "OpTypeInt", (width, signed):
                return f"{'' if signed else 'u'}int{'' if width == 32 else width}"
            case "OpTypeFloat", (width,):
                return f"float{'' if width == 32 else width}"
            case "OpTypeVoid" | "OpTypeBool" | "OpConstantTrue" | "OpConstantFalse", _:
                return each.record.removeprefix("OpType").removeprefix("OpConstant").lower()
            case "OpTypeVector" | "OpTypeMatrix", (_, count):
                return f"{inner[0]}{'x' * inner[0][-1].isdigit()}{count}"
            case "OpTypePointer", (_, _):
                return f"{inner[0]}*"
            case "OpConstant", (_, value):
                return self._literal(each, NUMBER, value)
            case "OpConstantComposite", _ if 1 < len(each.refs) <= 5:
                return f"({', '.join(inner[1:])})"
        if each.record.startswith(_NAMED_NODES) and inner[2:] and inner[2].startswith('"'):
            return f"%{inner[2][1:-1]}"
        return f"%{id_}"

    def function(self, position: int) -> str | None:
        """The function that holds the instruction, or else the first that depends on it."""
        position = self._first_uses.get(position, position)
        if position in self.module.preamble:
            return None
        functions = self.module.functions
        head = functions[bisect_right(functions, position, key=lambda f: f.span.start) - 1].head
        result = self.module.instructions[head].result
        return self.module.names.get(result) or self._entry_points.get(result) or f"%{result}"

    def location(self, position: int) -> Location | None:
        place = self._lines.get(self._first_uses.get(position, position))
        if place is None:
            return None
        file, line = place
        source = self._sources.get(file, [])
        text = clipped(source[line - 1], 400) if 0 < line <= len(source) else None
        return Location(self._string(file), line, text)

    def _literal(self, each: SpirvInstruction, role: str, value: object) -> str:
        if isinstance(value, bytes):
            return _quoted(decoded(value))
        if isinstance(value, tuple):
            return _number(value, self.module.definition(each.refs[0]))
        assert isinstance(value, int)
        if role in MASKS:
            forms = [(MASKS[role].get(1 << i), 1 << i) for i in range(32) if value >> i & 1]
            return "|".join(form.name if form else hex(bit) for form, bit in forms) or "None"
        form = (CORE if role == "O" else VALUES.get(role) or SETS.get(role, {})).get(value)
        return form.name if form else hex(value) if role == OPAQUE else str(value)

    def _string(self, id_: int) -> str:
        each = self.module.definition(id_)
        return "".join(each.strings) if each else ""

    @cached_property
    def _entry_points(self) -> dict[int, str]:
        entries = (each for each in self.module.instructions if each.record == "OpEntryPoint")
        return {each.refs[0]: each.strings[0] for each in entries if each.strings}

    @cached_property
    def _first_uses(self) -> dict[int, int]:
        """For each global, the first instruction of a function's code that depends on it."""
        module = self.module
        uses: dict[int, int] = {}
        for user in range(module.preamble.stop, len(module.instructions)):
            pending = [] if module.debug[user] else list(module.instructions[user].refs)
            while pending:
                position = module.defined.get(pending.pop(), user)
                if position in module.preamble and position not in uses:
                    uses[position] = user
                    pending += module.instructions[position].refs
        return uses

    @cached_property
    def _lines(self) -> dict[int, tuple[int, int]]:
        """For each instruction under a line instruction, the id of its file's name and its line."""
        module = self.module
        lines = {}
        place = None
        for position, each in enumerate(module.instructions):
            operands = each.refs[2:4] if each.record == "DebugLine" else ()
            match each.record, each.shape, [*map(module.definition, operands)]:
                case "OpLine", (_, _, int(line), _), _:
                    place = each.refs[0], line
                case "DebugLine", _, [
                    SpirvInstruction(refs=(_, _, int(file), *_)),
                    SpirvInstruction(shape=(_, _, (int(line),))),
                ]:
                    place = file, line
                case "OpNoLine" | "DebugNoLine" | "OpLabel" | "OpFunctionEnd", _, _:
                    place = None
            if place and position not in module.preamble:
                lines[position] = place
        return lines

    @cached_property
    def _sources(self) -> dict[int, list[str]]:
        """The lines of each embedded source, by the id of its file's name."""
        sources = {}
        split: dict[int, list[str]] = {}
        for each in self.module.instructions[: self.module.preamble.stop]:
            if each.record == "OpSource" and each.strings:
                sources[each.refs[0]] = each.strings[0].split("\n")
            elif each.record == "DebugSource" and len(each.refs) > 3:
                file, text = each.refs[2:4]
                if text not in split:
                    split[text] = self._string(text).split("\n")
                sources[file] = split[text]
        return sources


def _quoted(text: str) -> str:
    return '"' + clipped(text, 160).replace("\n", "\\n") + '"'


def _number(words: tuple[int, ...], kind: SpirvInstruction | None) -> str:
    if len(words) > 2:
        return " ".join(map(hex, words[:_MAX_OPERANDS]))
    data = struct.pack(f"<{len(words)}I", *words)
    match (kind.record, *kind.shape[1:]) if kind else ():
        case "OpTypeFloat", int(width) if width in _FLOATS and width <= 8 * len(data):
            packed = data[: width // 8]
            return shortest_decimal(packed, _FLOATS[width]) or f"nan(0x{packed[::-1].hex()})"
        case "OpTypeInt", _, 1:
            return str(int.from_bytes(data, "little", signed=True))
    return str(int.from_bytes(data, "little"))
