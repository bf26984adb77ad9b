"""Spells numbers, flags and strings as textual IR does."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from bitcode.llvm.graph import Shape, Sort, text
from bitcode.llvm.roles import words
from bitcode.wording import common_prefix, shortest_decimal

MAX_STRING = 120
MAX_ITEMS = 12
_FLOAT_FORMATS = {"TYPE_HALF": "<e", "TYPE_FLOAT": "<f", "TYPE_DOUBLE": "<d"}


def clip(text: str, most: int = MAX_STRING) -> str:
    """The start of the text, in at most `most` characters with the ellipsis."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def printable(text: str) -> str:
    """Escapes control characters, and the bytes of a name that were not UTF-8."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str) -> str:
    return f'"{clip(text)}"'


def excerpts(a: str, b: str) -> tuple[str, str]:
    """Both strings, quoted. Long ones are cut to the place where they start to differ."""
    same = common_prefix(a, b)
    if max(len(a), len(b)) <= MAX_STRING or same < 40:
        return quoted(a), quoted(b)
    return quoted(f"…{a[same - 30 :]}"), quoted(f"…{b[same - 30 :]}")


def joined(items: Sequence[Any], spell: Callable[[Any], str] = str, most: int = MAX_ITEMS) -> str:
    """The first items with commas between. Repeats stay, as a list of operands needs."""
    more = [f"… {len(items) - most} more"] if len(items) > most else []
    return ", ".join([*map(spell, items[:most]), *more])


def real(type_record: str, bits: int) -> str:
    """The shortest decimal that gives these bits back; hexadecimal for a NaN or a wider type."""
    layout = _FLOAT_FORMATS.get(type_record)
    if layout is None or bits >> 8 * struct.calcsize(layout):
        return f"{bits:#x}"
    packed = bits.to_bytes(struct.calcsize(layout), "little")
    return shortest_decimal(packed, layout) or f"{bits:#x}"


def flags(names: dict[int, str], bits: int) -> list[str]:
    return [names.get(bit, f"bit{bit}") for bit in range(bits.bit_length()) if bits >> bit & 1]


def memory_effects(bits: int) -> str:
    """Spells the value of the `memory` attribute.

    It has two bits for each kind of memory, and in the top byte the version of that list.
    """
    kinds = words.MEMORY_KINDS[bits >> 56 > 0]
    effects = {kind: words.ACCESSES[bits >> 2 * n & 3] for n, kind in enumerate(kinds)}
    if len(set(effects.values())) == 1:
        return effects["other"]
    return ", ".join(f"{kind}: {access}" for kind, access in effects.items() if access != "none")


def literal(shape: Shape, name: str, value: Any) -> str:
    """The value of a literal field."""
    if isinstance(value, str):
        return quoted(value)
    if not isinstance(value, int):
        return clip(str(value))
    if name == "align" and shape.sort is not Sort.DEBUG_INFO:
        # Instructions and globals hold the logarithm plus one; an alloca has flags above it.
        marks = [word for bit, word in words.ALLOCA_FLAGS.items() if value >> bit & 1]
        logarithm = value & 31 | value >> 3 & 32 if shape.record == "INST_ALLOCA" else value & 63
        return " ".join([str(1 << logarithm >> 1), *marks * (shape.record == "INST_ALLOCA")])
    if name == "flags" and shape.record == "GLOBALVAR":
        space = f" addrspace({value >> 2})" if value >> 2 else ""
        return ("constant" if value & 1 else "writable") + space
    if name == "cc" and shape.sort is Sort.GLOBAL:
        return convention(value)
    if name in ("flags", "spFlags") and shape.sort is Sort.DEBUG_INFO:
        names = words.DEBUG_FLAGS if name == "flags" else words.SUBPROGRAM_FLAGS
        return " | ".join(flags(names, value)).replace("Private | Protected", "Public") or "none"
    return words.ENUMERATIONS.get(name, {}).get(value, str(value))


def convention(number: int) -> str:
    return words.CONVENTIONS.get(number, f"cc{number}")


def call(kind: str, bits: int) -> tuple[list[str], list[str]]:
    """The words that stand before and after `call`, `invoke` or `callbr`."""
    tail = [word for bit, word in words.TAIL_CALLS.items() if bits >> bit & 1 and kind == "CALL"]
    number = (bits if kind == "INVOKE" else bits >> 1) & 0x3FF
    return tail[:1], [convention(number)] if number else []


def attribute_value(name: str, number: int) -> str:
    """What stands in the brackets of an attribute that holds one number."""
    if name == "memory":
        return memory_effects(number)
    if name == "uwtable":
        return words.UNWIND_TABLES.get(number, str(number))
    if name == "captures":
        other, result = (words.CAPTURES.get(part, str(part)) for part in divmod(number, 16))
        return other if other == result else f"{other}, ret: {result}"
    if name in words.ATTRIBUTE_FLAGS:
        return " ".join(flags(words.ATTRIBUTE_FLAGS[name], number))
    return str(number)


def inline_assembly(operands: list[int]) -> str:
    """Spells an INLINEASM constant.

    The record holds flags, then the text and the constraints, each after its length.
    """
    marks, length = (*operands, 0, 0)[:2]
    code, constraints = (
        quoted(text([value & 255 for value in part]))
        for part in (operands[2 : 2 + length], operands[3 + length :])
    )
    return " ".join(["asm", *flags(words.ASM_FLAGS, marks), f"{code}, {constraints}"])
