"""Compares two SPIR-V modules, and groups what differs into findings, in the user's names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from operator import not_

from bitcode.budget import Budget, collector_paused
from bitcode.comparison import (
    MAX_ROWS,
    Comparison,
    Finding,
    Impact,
    Kind,
    Part,
    PartStatus,
    Row,
    conclude,
)
from bitcode.spirv.match import match
from bitcode.spirv.module import SECTIONS, SpirvModule, consumed, read_module
from bitcode.spirv.reader import SpirvHeader
from bitcode.spirv.render import Renderer
from bitcode.spirv.verify import Mismatch, differences, id_pairs
from bitcode.text import compare_text
from bitcode.wording import clipped, clipped_pair, common_prefix, counted, listed

_MAX_RECORD_KINDS = 3
"""A group with more kinds of record than this becomes one finding."""
_MAX_LOCATIONS = 10
_MAX_TEXTS = 10
_VERBS = {Kind.ADDED: "only in B", Kind.REMOVED: "only in A"}


@collector_paused()
def compare_spirv(a: bytes, b: bytes, *, budget: Budget) -> Comparison:
    left, right = read_module(a, budget), read_module(b, budget)
    partners, found = _match(left, right, budget)
    findings = _findings(left, right, partners, _with_consumers(left, right, found))
    return conclude(_parts(_sections(left, a), _sections(right, b), findings), findings)


def _match(a: SpirvModule, b: SpirvModule, budget: Budget) -> tuple[dict[int, int], list[Mismatch]]:
    partners = match(a, b, budget, use_names=True)
    found = list(differences(a, b, partners))
    if _touches_code(found) and (a.names or b.names) and _may_have_equal_code(a, b):
        # Names mislead where they are what changed.
        nameless = match(a, b, budget, use_names=False)
        milder = list(differences(a, b, nameless))
        if not _touches_code(milder):
            return nameless, milder
    return partners, found


def _may_have_equal_code(a: SpirvModule, b: SpirvModule) -> bool:
    """False if one side's code has an instruction that the other lacks, whatever the ids."""
    shapes = [[each.shape for each in side.instructions] for side in (a, b)]
    return all(
        Counter(compress(ours, map(not_, side.debug))) <= Counter(theirs)
        for side, ours, theirs in zip((a, b), shapes, reversed(shapes), strict=True)
    )


def _with_consumers(a: SpirvModule, b: SpirvModule, found: list[Mismatch]) -> list[Mismatch]:
    """Raises to `code` each change of debug info that a host or a driver reads."""
    read_in_a, read_in_b = consumed(a, b), consumed(b, a)
    return [
        each._replace(impact=Impact.CODE)
        if each.impact is Impact.DEBUG
        and each.kind is not Kind.PERMUTED
        and (each.a in read_in_a or each.b in read_in_b)
        else each
        for each in found
    ]


def _findings(
    a: SpirvModule, b: SpirvModule, partners: dict[int, int], found: list[Mismatch]
) -> list[Finding]:
    explainer = _Explainer(a, b, partners)
    findings = [*explainer.findings(found), *explainer.renumbered(id_pairs(a, b, partners))]
    return [*findings, *_compare_headers(a.header, b.header, explained=bool(findings))]


def _touches_code(found: Sequence[Mismatch]) -> bool:
    return any(each.impact.rank >= Impact.CODE.rank for each in found)


def _compare_headers(a: SpirvHeader, b: SpirvHeader, *, explained: bool) -> Iterator[Finding]:
    def fields(header: SpirvHeader) -> tuple[str, ...]:
        version = header.version
        usual = f"{version >> 16}.{version >> 8 & 255}"
        return (
            hex(version) if version & 255 else usual,
            f"tool {header.generator >> 16}, version {header.generator & 0xFFFF}",
            str(header.bound),
            str(header.schema),
            "big-endian" if header.big_endian else "little-endian",
        )

    meanings = (
        ("VERSION", "SPIR-V version", Kind.CHANGED, Impact.CODE),
        ("GENERATOR", "generator", Kind.CHANGED, Impact.DEBUG),
        ("BOUND", "id bound", Kind.DERIVED if explained else Kind.ENCODING, Impact.ENCODING),
        ("SCHEMA", "schema", Kind.CHANGED, Impact.CODE),
        ("BYTE_ORDER", "byte order", Kind.ENCODING, Impact.ENCODING),
    )
    for (record, name, kind, impact), old, new in zip(meanings, fields(a), fields(b), strict=True):
        if old != new:
            summary = f"{name} {old} → {new}"
            yield Finding(kind, impact, "header", record, 1, summary, rows=(Row(old, new),))


def _sections(module: SpirvModule, data: bytes) -> dict[str, bytearray]:
    sections = {"header": bytearray(data[:20])} | {name: bytearray() for name in SECTIONS}
    for position, each in enumerate(module.instructions):
        sections[module.section(position)] += data[each.offset : each.offset + each.size]
    return sections


def _parts(
    a: dict[str, bytearray], b: dict[str, bytearray], findings: Sequence[Finding]
) -> Iterator[Part]:
    """A section that differs only through its ids is derived."""
    blamed = {finding.part for finding in findings if finding.kind is not Kind.DERIVED}
    for name, old in a.items():
        new = b[name]
        if not old and not new:
            continue
        if not old or not new:
            status = PartStatus.ADDED if new else PartStatus.REMOVED
        elif name in blamed:
            status = PartStatus.DIFFERENT
        else:
            status = PartStatus.IDENTICAL if old == new else PartStatus.DERIVED
        yield Part(name, status, len(old) or None, len(new) or None)


class _Explainer:
    def __init__(self, a: SpirvModule, b: SpirvModule, partners: dict[int, int]) -> None:
        self.a, self.b = Renderer(a), Renderer(b)
        self.partners = partners

    def findings(self, differences: Iterable[Mismatch]) -> Iterator[Finding]:
        groups: dict[tuple[Kind, Impact, str, bool], dict[str, list[Mismatch]]] = {}
        texts = 0
        for each in differences:
            side, position = self._place(each)
            part, record = side.module.section(position), side.module.instructions[position].record
            if texts < _MAX_TEXTS and (found := self._as_text(each, part, record)):
                texts += 1
                yield from found
            else:
                group = groups.setdefault((each.kind, each.impact, part, each.operands), {})
                group.setdefault(record, []).append(each)
        for (_, _, part, _), records in groups.items():
            if len(records) > _MAX_RECORD_KINDS:
                everything = (each for members in records.values() for each in members)
                records = {"INSTRUCTION": sorted(everything, key=lambda d: self._place(d)[1])}
            for record, members in records.items():
                yield self._finding(part, record, members)

    def renumbered(self, ids: dict[int, int]) -> Iterator[Finding]:
        shifted = sorted((x, y) for x, y in ids.items() if x != y)
        rows = tuple(
            Row(self.a.line(self.a.module.defined[x]), self.b.line(self.b.module.defined[y]), x, y)
            for x, y in shifted[:MAX_ROWS]
        )
        if shifted:
            summary = f"{counted(len(shifted), 'id')} renumbered"
            yield Finding(
                Kind.RENUMBERED, Impact.ENCODING, "ids", "ID", len(shifted), summary, rows=rows
            )

    def _place(self, each: Mismatch) -> tuple[Renderer, int]:
        if each.a is not None:
            return self.a, each.a
        assert each.b is not None
        return self.b, each.b

    def _as_text(self, each: Mismatch, part: str, record: str) -> list[Finding]:
        """A line-by-line finding, if all that changed is an embedded source."""
        if each.kind is not Kind.CHANGED or each.a is None or each.b is None:
            return []
        x, y = self.a.module.instructions[each.a], self.b.module.instructions[each.b]
        if not (x.strings and y.strings and "\n" in x.strings[0] + y.strings[0]):
            return []
        rest = self.a.words(each.a)[:-1], self.b.words(each.b)[:-1]
        if rest[0] != rest[1]:
            return []
        name = rest[0][-1].strip('"') if record == "OpSource" else "the embedded source"
        old, new = x.strings[0], y.strings[0]
        return compare_text(old, new, part=part, record=record, name=name, impact=each.impact)

    def _finding(self, part: str, record: str, members: Sequence[Mismatch]) -> Finding:
        first, shown = members[0], members[:MAX_ROWS]
        places = [*map(self._place, shown)]
        functions = dict.fromkeys(filter(None, (side.function(at) for side, at in places)))
        locations = dict.fromkeys(filter(None, (side.location(at) for side, at in places)))
        names = dict.fromkeys(name for side, at in places for name in _names(side.module, at))
        summary = self._summary(members)
        if functions:
            summary += f"; {'in' if part == 'functions' else 'used in'} {listed(functions, 3)}"
        if locations:
            summary += f" ({listed((f'{at.file}:{at.line}' for at in locations), 2)})"
        pairs = self._with_context(shown) if _is_move(first) else [(d.a, d.b, False) for d in shown]
        is_unchanged = _is_move(first) or first.kind is Kind.UNEXPLAINED
        return Finding(
            first.kind,
            first.impact,
            part,
            record,
            len(members),
            summary,
            names=tuple(islice(names, MAX_ROWS)),
            functions=tuple(functions),
            locations=tuple(islice(locations, _MAX_LOCATIONS)),
            rows=tuple(self._row(*pair, is_unchanged=is_unchanged) for pair in pairs),
        )

    def _summary(self, members: Sequence[Mismatch]) -> str:
        first = members[0]
        places = [*map(self._place, members)]
        records = Counter(side.module.instructions[at].record for side, at in places)
        kinds = listed(f"{count:,} {record}" for record, count in records.most_common())
        what = kinds if len(records) == 1 else f"{counted(len(members), 'instruction')} ({kinds})"
        if first.kind is Kind.UNEXPLAINED:
            return f"{what} with operands that the grammar lacks, which may be ids that differ"
        examples = [
            self._change(each.a, each.b)
            if each.a is not None and each.b is not None and not _is_move(each)
            else clipped(side.line(at), 100)
            for each, (side, at) in zip(members[:2], places, strict=False)
        ]
        verb = "with permuted operands" if first.operands else _VERBS.get(first.kind, first.kind)
        lead = f"{what} {verb}" if len(members) > 1 else verb.removeprefix("with ")
        return f"{lead}: {'; '.join(examples)}{'; …' * (len(members) > 2)}"

    def _change(self, i: int, j: int) -> str:
        """The instruction once, with what differs in the middle: `OpDecorate %t Binding 0 → 3`."""
        old, new = self.a.words(i), self.b.words(j)
        start = common_prefix(old, new)
        if old == new:
            return f"{clipped(self.a.line(i), 100)} [{' → '.join(self._hidden_change(i, j))}]"
        end = common_prefix(old[start:][::-1], new[start:][::-1])
        before, after = (
            " ".join(words[start : len(words) - end]) or "nothing" for words in (old, new)
        )
        change = " → ".join(clipped_pair(before, after, 100))
        if end or max(len(old), len(new)) - start > 1:
            change = f"[{change}]"
        name = self.a.module.names.get(self.a.module.instructions[i].result)
        return " ".join(
            [*([f"%{name} ="] if name else []), *old[:start], change, *old[len(old) - end :]]
        )

    def _row(self, i: int | None, j: int | None, context: bool, *, is_unchanged: bool) -> Row:
        old = None if i is None else self.a.line(i)
        new = None if j is None else self.b.line(j)
        if old == new and i is not None and j is not None and not is_unchanged:
            before, after = self._hidden_change(i, j)
            old, new = f"{old} [{before}]", f"{new} [{after}]"
        return Row(old, new, i, j, context)

    def _hidden_change(self, i: int, j: int) -> tuple[str, str]:
        """What tells apart two instructions that print alike, being clipped or using like names."""
        x, y = self.a.module.instructions[i], self.b.module.instructions[j]
        if x.shape != y.shape:
            at = common_prefix(x.shape, y.shape)
            old, new = (repr(z.shape[at]) if at < len(z.shape) else "nothing" for z in (x, y))
            old, new = clipped_pair(old, new, 60)
            return f"operand {at}: {old}", new
        for p, q in zip(x.refs, y.refs, strict=True):
            here, there = self.a.module.defined.get(p), self.b.module.defined.get(q)
            if here is not None and there is not None and self.partners.get(here) != there:
                return (
                    f"A's %{p} = {self.a.operation(here)}",
                    f"B's %{q} = {self.b.operation(there)}",
                )
        return f"{x.size} bytes in A", f"{y.size} bytes in B"

    def _with_context(self, moves: Sequence[Mismatch]) -> list[tuple[int | None, int | None, bool]]:
        """The moved instructions, among the neighbours that they left."""
        moved = {each.a for each in moves if each.a is not None}
        near = {at + step for at in moved for step in (-2, -1, 0, 1, 2)} & self.partners.keys()
        kept = moved | set(sorted(near - moved)[: MAX_ROWS - len(moved)])
        return [(i, self.partners[i], i not in moved) for i in sorted(kept)]


def _is_move(difference: Mismatch) -> bool:
    return difference.kind is Kind.PERMUTED and not difference.operands


def _names(module: SpirvModule, position: int) -> Iterator[str]:
    each = module.instructions[position]
    return (module.names[id_] for id_ in (each.result, *each.refs[:40]) if module.names.get(id_))
