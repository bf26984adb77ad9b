"""Reads the functions of LLVM IR, and keeps one valid when its blocks or instructions go."""

import re
from dataclasses import dataclass

NAME = r'(?:[-\w.$]+|"[^"\n]*")'
_LOCAL = re.compile(f"%{NAME}")
_TARGET = re.compile(rf"\blabel (%{NAME})")
_RESULT = re.compile(rf"(%{NAME}) = ")
_INCOMING = re.compile(rf",? ?\[\s*[^\[\]]+,\s*(%{NAME})\s*\]")
FUNCTION = re.compile(r"^(define .*\{)\n((?:(?!define ).*\n)*?)\}\n", re.MULTILINE)
LABEL = re.compile(rf"({NAME}):")


@dataclass(frozen=True)
class IrBlock:
    label: str
    """With its `%`; empty for an entry block that has none."""
    lines: tuple[str, ...]

    @property
    def targets(self) -> list[str]:
        return _TARGET.findall(self.lines[-1]) if self.lines else []


def read_blocks(body: str) -> list[IrBlock]:
    blocks: list[tuple[str, list[str]]] = []
    for line in body.splitlines():
        if label := LABEL.fullmatch(line):
            blocks.append((f"%{label[1]}", []))
        else:
            blocks = blocks or [("", [])]
            blocks[-1][1].append(line.strip())
    return [IrBlock(label, tuple(lines)) for label, lines in blocks]


def is_phi(line: str) -> bool:
    return " = phi " in line


def mended(blocks: list[IrBlock], before: list[IrBlock]) -> str:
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
        case = rf" i\d+ -?\w+, label (%{NAME})"
        ending = re.sub(case, lambda m: m[0] * (m[1] in labels), block.lines[-1])
    return IrBlock(block.label, (*block.lines[:-1], ending))


def _entered_from(block: IrBlock, sources: list[str]) -> IrBlock:
    """Leaves each phi one value for each edge into its block, and removes it if there is none."""
    lines = []
    for line in block.lines:
        if is_phi(line) and (first := _INCOMING.search(line)):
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
