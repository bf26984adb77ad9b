"""Cuts down LLVM IR as text: by function, block, branch and instruction, then what is unused."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import count, pairwise

from workers.reduce.languages.edits import (
    Cuts,
    Language,
    Pass,
    Splice,
    cuts_of,
    reached,
    roots_of,
    spliced,
    words_in,
)

_NAME = r'(?:[-\w.$]+|"[^"\n]*")'
_LOCAL = re.compile(f"%{_NAME}")
_TARGET = re.compile(rf"\blabel (%{_NAME})")
_RESULT = re.compile(rf"(%{_NAME}) = ")
_INCOMING = re.compile(rf",? ?\[\s*[^\[\]]+,\s*(%{_NAME})\s*\]")
_FUNCTION = re.compile(r"^(define .*\{)\n((?:(?!define ).*\n)*?)\}\n", re.MULTILINE)
_LABEL = re.compile(rf"({_NAME}):")
_STRING = r'"[^"\n]*"'
_ENTITY = re.compile(rf"{_FUNCTION.pattern}|^.+\n", re.MULTILINE)
_SYMBOL = re.compile(rf"[@$%]{_NAME}|[!#]\d+")
_DEFINES = re.compile(rf"(?:(?:define|declare) [^@]*|attributes )?([@$%]{_NAME}|[!#]\d+)")
_CONTINUES = re.compile(r"\n\s*(?=to label |(?:cleanup|catch|filter)\s|i\d+ -?\w+, label |\])")
_LINKAGE = r"\b(?:private|internal|available_externally|(?:linkonce|weak)(?:_odr)?) "
_AFTER_PARAMETERS = r"(?: (?:personality|section|comdat|prefix|prologue|align|!\w+ !)\b.*)? ?\{$"
_DECORATIONS = (
    r"(?m)^ +(?:#dbg_|(?:tail )?call void @llvm\.dbg\.).*\n",
    r",? ![\w.]+ !\d+",
    r" #\d+(?! =)",
    r",? align \d+",
    r" (?:noundef|nonnull|nocapture|dso_local|(?:local_)?unnamed_addr|inbounds|nsw|nuw)\b",
)
"""Kinds of detail that a fault seldom needs. Each goes from the whole module, or stays."""


@dataclass(frozen=True)
class IrBlock:
    label: str
    """With its `%`; empty for an entry block that has none."""
    lines: tuple[str, ...]

    @property
    def targets(self) -> list[str]:
        return _TARGET.findall(self.lines[-1]) if self.lines else []


_Change = Callable[[list[IrBlock], list[tuple[int, ...]]], list[IrBlock]]


class LlvmIr(Language):
    def tidy(self, text: str) -> str:
        """Gives each instruction one line, and names numbered values, which must have no gaps."""
        text = re.sub(rf"({_STRING})|;.*", lambda found: found[1] or "", text)
        lines = _CONTINUES.sub(" ", text).split("\n")
        text = "".join(f"{line.rstrip()}\n" for line in lines if line.strip())
        text = _FUNCTION.sub(_with_entry_label, text)
        prefix = next(
            p for p in (f"n{n or ''}." for n in count()) if not re.search(f"[%@]{p}", text)
        )
        numbered = rf"(?m)({_STRING})|(?:(?<=[%@])|^(?=\d+:))\d+\b"
        return re.sub(numbered, lambda found: found[1] or prefix + found[0], text)

    def passes(self, current: Callable[[], str], entries: Set[str]) -> Iterator[Pass]:
        yield from (_unused, _bodies, _decorations, _unused, _other_lines, _unused)
        yield _in_functions(lambda blocks: [(n,) for n in range(1, len(blocks))], _without_blocks)
        yield _in_functions(_branches, _always_taken, grouped=False)
        yield _in_functions(_instructions, _without_instructions)
        yield _in_functions(_joins, _joined, grouped=False)
        yield _unused

    def names(self, text: str) -> Iterator[Splice]:
        chosen = rf"(?m){_STRING}|[@%$][-\w.$]+|^[-\w.$]+:|;.*|^![\w.]+"
        for found in re.finditer(chosen, text):
            yield from words_in(text, *found.span())

    def literals(self, text: str) -> Cuts[str]:
        strings = re.finditer(rf"(?<![@%$])(c?){_STRING}", text)
        edits = [
            [Splice(*found.span(), "zeroinitializer" if found[1] else '""')]
            for found in strings
            if found[0] != '""'
        ]
        return cuts_of(text, edits)


def _with_entry_label(function: re.Match[str]) -> str:
    """An entry block without a label has the number after those of the parameters."""
    header, body = function[1], function[2]
    number = len(re.findall(r" %\d+[,)]", header))
    if not _LABEL.match(body) and re.search(rf"%{number}\s*\]", body):
        body = f"{number}:\n{body}"
    return f"{header}\n{body}}}\n"


def _unused(text: str) -> Cuts[str]:
    """Offers each function, variable, type or node that is unused, with all that only it uses."""
    entities = list(_ENTITY.finditer(text))
    symbols = [_DEFINES.match(entity[0]) for entity in entities]
    numbers = {symbol[1]: number for number, symbol in enumerate(symbols) if symbol}
    uses = []
    for entity, symbol in zip(entities, symbols, strict=True):
        named = _SYMBOL.findall(entity[0])
        named += [f"${symbol[1][1:]}"] if symbol and " comdat" in entity[0] else []
        uses.append({numbers[name] for name in named if name in numbers})
    anchors = [number for number, symbol in enumerate(symbols) if not symbol]
    roots = roots_of(uses, anchors)

    def make(chosen: range) -> str:
        kept = reached(uses, {*anchors, *roots} - {roots[number] for number in chosen})
        return "".join(entity[0] for number, entity in enumerate(entities) if number in kept)

    return Cuts(len(roots), make)


def _bodies(text: str) -> Cuts[str]:
    edits = []
    for function in _FUNCTION.finditer(text):
        header = re.sub(_AFTER_PARAMETERS, "", re.sub(_LINKAGE, "", function[1]))
        edits.append([Splice(*function.span(), f"declare{header.removeprefix('define')}\n")])
    return cuts_of(text, edits)


def _decorations(text: str) -> Cuts[str]:
    kinds = ([Splice(*found.span()) for found in re.finditer(p, text)] for p in _DECORATIONS)
    return cuts_of(text, [*filter(None, kinds)])


def _other_lines(text: str) -> Cuts[str]:
    """Offers what defines no symbol: the target, named metadata and the module's assembly."""
    others = (entity for entity in _ENTITY.finditer(text) if not _DEFINES.match(entity[0]))
    return cuts_of(text, [[Splice(*entity.span())] for entity in others])


def _in_functions(
    places: Callable[[list[IrBlock]], Sequence[tuple[int, ...]]],
    change: _Change,
    *,
    grouped: bool = True,
) -> Pass:
    """Makes a pass of a way to list places in a function, and a way to change some of them."""

    def cuts(text: str) -> Cuts[str]:
        functions = {found.span(2): _read_blocks(found[2]) for found in _FUNCTION.finditer(text)}
        found = [(span, p) for span, blocks in functions.items() for p in places(blocks)][::-1]

        def make(chosen: range) -> str:
            wanted = defaultdict(list)
            for span, place in found[chosen.start : chosen.stop]:
                wanted[span].append(place)
            bodies = (
                Splice(*span, _mended(change(functions[span], each), functions[span]))
                for span, each in wanted.items()
            )
            return spliced(text, bodies)

        return Cuts(len(found), make, grouped)

    return cuts


def _without_blocks(blocks: list[IrBlock], chosen: list[tuple[int, ...]]) -> list[IrBlock]:
    gone = {number for (number,) in chosen}
    return [block for number, block in enumerate(blocks) if number not in gone]


def _branches(blocks: list[IrBlock]) -> list[tuple[int, int]]:
    counts = (len(block.targets) for block in blocks)
    return [(n, target) for n, many in enumerate(counts) if many > 1 for target in range(many)]


def _always_taken(blocks: list[IrBlock], chosen: list[tuple[int, ...]]) -> list[IrBlock]:
    [(number, target)] = chosen
    block = blocks[number]
    lines = (*block.lines[:-1], f"br label {block.targets[target]}")
    return [*blocks[:number], IrBlock(block.label, lines), *blocks[number + 1 :]]


def _instructions(blocks: list[IrBlock]) -> list[tuple[int, int]]:
    return [(n, line) for n, block in enumerate(blocks) for line in range(len(block.lines) - 1)]


def _without_instructions(blocks: list[IrBlock], chosen: list[tuple[int, ...]]) -> list[IrBlock]:
    gone = set(chosen)
    return [
        IrBlock(block.label, tuple(x for at, x in enumerate(block.lines) if (n, at) not in gone))
        for n, block in enumerate(blocks)
    ]


def _joins(blocks: list[IrBlock]) -> list[tuple[int]]:
    """Finds the blocks that only lead to the next, which has no phi."""
    return [
        (number,)
        for number, (block, after) in enumerate(pairwise(blocks))
        if block.targets == [after.label] and not any(map(_is_phi, after.lines))
    ]


def _joined(blocks: list[IrBlock], chosen: list[tuple[int, ...]]) -> list[IrBlock]:
    """The two take the label of the second, which later phis name."""
    [(number,)] = chosen
    first, second = blocks[number : number + 2]
    both = IrBlock(second.label, (*first.lines[:-1], *second.lines))
    old = re.compile(rf"(?<=label ){re.escape(first.label or '%')}(?![-\w.$\"])")
    return [
        IrBlock(block.label, tuple(old.sub(lambda _: second.label, line) for line in block.lines))
        for block in (*blocks[:number], both, *blocks[number + 2 :])
    ]


def _read_blocks(body: str) -> list[IrBlock]:
    blocks: list[tuple[str, list[str]]] = []
    for line in body.splitlines():
        if label := _LABEL.fullmatch(line):
            blocks.append((f"%{label[1]}", []))
        else:
            blocks = blocks or [("", [])]
            blocks[-1][1].append(line.strip())
    return [IrBlock(label, tuple(lines)) for label, lines in blocks]


def _is_phi(line: str) -> bool:
    return " = phi " in line


def _mended(blocks: list[IrBlock], before: list[IrBlock]) -> str:
    """Writes a function's body with no mention of the blocks and values that it had `before`."""
    labels = {block.label for block in blocks}
    blocks = [_ending_within(block, labels) for block in blocks]
    sources: dict[str, list[str]] = {label: [] for label in labels}
    for block in blocks:
        for target in block.targets:
            sources[target].append(block.label)
    blocks = [_entered_from(block, sources[block.label]) for block in blocks]
    lost = _results(before) - _results(blocks)
    body = "".join(
        f"{block.label[1:]}:\n" * bool(block.label) + "".join(f"  {line}\n" for line in block.lines)
        for block in blocks
    )
    return _LOCAL.sub(lambda name: "undef" if name[0] in lost else name[0], body)


def _results(blocks: list[IrBlock]) -> set[str]:
    return {found[1] for block in blocks for found in map(_RESULT.match, block.lines) if found}


def _ending_within(block: IrBlock, labels: set[str]) -> IrBlock:
    left = [target for target in block.targets if target in labels]
    if left == block.targets:
        return block
    ending = f"br label {left[0]}" if left else "unreachable"
    if block.lines[-1].startswith("switch ") and block.targets[0] in labels:
        case = rf" i\d+ -?\w+, label (%{_NAME})"
        ending = re.sub(case, lambda m: m[0] * (m[1] in labels), block.lines[-1])
    return IrBlock(block.label, (*block.lines[:-1], ending))


def _entered_from(block: IrBlock, sources: list[str]) -> IrBlock:
    """Leaves each phi one value for each edge into its block, and removes it if there is none."""
    lines = []
    for line in block.lines:
        if _is_phi(line) and (first := _INCOMING.search(line)):
            values = {found[1]: found[0].lstrip(", ") for found in _INCOMING.finditer(line)}
            order = {label: place for place, label in enumerate(values)}
            kept = [
                values[s]
                for s in sorted(filter(order.__contains__, sources), key=order.__getitem__)
            ]
            lines += [f"{line[: first.start()]} {', '.join(kept)}"] * bool(kept)
        else:
            lines.append(line)
    return IrBlock(block.label, tuple(lines))
