"""Guesses which instruction of B stands for which of A, one to one, from content and use.

Nothing here is trusted: bitcode.spirv.verify checks every pair. A poor guess makes a report
longer or its impact worse, never milder.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from bitcode.alignment import Pair, align, gaps, in_order, pair_equal, pair_unique
from bitcode.budget import Budget
from bitcode.spirv.module import DECORATIONS, SpirvModule, is_value
from bitcode.spirv.reader import SpirvInstruction


class _Side:
    """One module, and the keys by which its instructions are matched."""

    def __init__(self, module: SpirvModule, use_names: bool) -> None:
        self.module = module
        self.instructions = module.instructions
        self.names = module.names if use_names else {}
        self.tags: dict[int | None, int] = {}
        """For each matched position, a number that it shares with its partner."""
        self.contents: dict[int, int] = {}
        self.looks: dict[int | None, Hashable] = {}
        """How each instruction looks to those that use it: its tag, or else its content."""
        self.anchors: dict[int, int] = {}
        self.decorations: dict[int, int] = {}
        for each in self.instructions[: module.preamble.stop]:
            if each.record in DECORATIONS and each.refs:
                target = each.refs[0]
                self.decorations[target] = self.decorations.get(target, 0) + hash(each.shape)

    def free(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if position not in self.tags]

    def digest(self, positions: Iterable[int]) -> None:
        """Hashes each instruction with all that it refers to, as far as that is known yet."""
        targets, look = self.module.targets, self.looks.get
        for position in positions:
            known = tuple(map(look, targets[position]))
            self.describe(position, hash((self.instructions[position].shape, known)))

    def describe(self, position: int, content: int) -> None:
        self.contents[position] = content
        if position not in self.tags:
            self.looks[position] = content

    def anchor(self, span: range) -> None:
        """Notes the matched instruction that each of the others comes before."""
        following = -1
        for position in reversed(span):
            self.anchors[position] = following = self.tags.get(position, following)

    def content(self, position: int) -> Hashable:
        return self.contents[position]

    def decorated(self, position: int) -> Hashable:
        return self.contents[position], self.decorations.get(self.instructions[position].result)

    def named(self, position: int) -> Hashable:
        each = self.instructions[position]
        return each.record, self.names.get(each.result)

    def full(self, position: int) -> Hashable:
        record, result = self.instructions[position][:2]
        return self.contents[position], self.decorations.get(result), record, self.names.get(result)

    def links(self, position: int) -> tuple[int | None, ...]:
        return tuple(map(self.tags.get, self.module.targets[position]))

    def linked(self, position: int) -> Hashable:
        return self.instructions[position].shape, self.links(position)

    def operands(self, position: int) -> Hashable:
        return bool(self.instructions[position].result), self.links(position)

    def subject(self, position: int) -> Hashable:
        """What an instruction with no result speaks about, without what it says of it."""
        each = self.instructions[position]
        return each.shape[: _SUBJECT_OPERANDS.get(each.record, 0) + 1], self.links(position)[:1]

    def shape(self, position: int) -> Hashable:
        return self.instructions[position].shape

    def record(self, position: int) -> Hashable:
        return self.instructions[position].record

    def in_place(self, position: int) -> Hashable:
        return self.anchors[position], self.contents[position]

    def record_in_place(self, position: int) -> Hashable:
        return self.anchors[position], self.instructions[position].record


_SUBJECT_OPERANDS = {
    "OpExecutionMode": 2,
    "OpExecutionModeId": 2,
    "OpMemberName": 2,
    **{record: 3 if "Member" in record else 2 for record in DECORATIONS},
}
_SINGULAR = ("OpSource", "OpSourceContinued", "OpModuleProcessed", "OpEntryPoint")

_Key = Callable[[_Side, int], Hashable]
_Pairing = Callable[[Sequence[Hashable], Sequence[Hashable]], list[Pair]]
_Both = tuple[Sequence[int], Sequence[int]]


def match(a: SpirvModule, b: SpirvModule, budget: Budget, *, use_names: bool) -> dict[int, int]:
    """For each position in A that has a partner, that partner's position in B."""
    return _Matcher(_Side(a, use_names), _Side(b, use_names), budget).run()


class _Matcher:
    def __init__(self, a: _Side, b: _Side, budget: Budget) -> None:
        self.a, self.b = a, b
        self.budget = budget
        self.partners: dict[int, int] = {}
        self.unfollowed: list[Pair] = []

    def run(self) -> dict[int, int]:
        definitions = self._preamble(lambda each: bool(each.result) and not _is_debug_node(each))
        self._digest(definitions)
        self._pair(definitions, _Side.full, pair_unique)
        self._pair(self._with_names(definitions), _Side.named, pair_unique)
        self._pair(definitions, _Side.decorated, pair_unique)
        self._pair(definitions, _Side.content, pair_unique)

        functions = self._pair_functions()
        for spans in functions:
            self._stream(self._select(spans, lambda side, at: not side.module.debug[at]))
        self._follow()
        self._digest(definitions)
        for key in (_Side.full, _Side.decorated, _Side.content):
            self._pair(definitions, key, pair_equal)

        nodes = self._preamble(_is_debug_node)
        self._stream(nodes)
        for spans in functions:
            self._debug_within(spans)
        self._follow()

        statements = self._preamble(lambda each: not each.result)
        self._pair(statements, _Side.linked, pair_equal)
        self._pair(self._select(statements, _has_subject), _Side.subject, pair_equal)
        self._pair(self._preamble(lambda each: each.record in _SINGULAR), _Side.record, pair_equal)
        self._follow()
        return self.partners

    def _pair_functions(self) -> list[tuple[range, range]]:
        sides = self.a, self.b
        spans = [{f.head: f.span for f in side.module.functions} for side in sides]
        for side, bodies in zip(sides, spans, strict=True):
            for head, span in bodies.items():
                code = (side.shape(at) for at in span if not side.module.debug[at])
                side.describe(head, hash(tuple(code)))
        heads = list(spans[0]), list(spans[1])
        self._pair(self._with_names(heads), _Side.named, pair_unique)
        self._pair(heads, _Side.decorated, align)
        self._pair(heads, _Side.content, pair_equal)
        # Two names that differ, on bodies that differ, are two functions.
        self._pair(
            self._select(heads, lambda side, at: side.named(at) == ("OpFunction", None)),
            _Side.record,
            align,
        )
        if len(self.a.free(heads[0])) == len(self.b.free(heads[1])) == 1:
            self._pair(heads, _Side.record, align)
        return [(spans[0][i], spans[1][self.partners[i]]) for i in heads[0] if i in self.partners]

    def _stream(self, both: _Both) -> None:
        """Matches two sequences: what stayed, what moved, then what changed where it stands."""
        self._digest(both)
        self._pair(both, _Side.full, align)
        self._pair(both, _Side.full, pair_equal)
        if not all(self._free(both)):
            return
        for key in (_Side.content, _Side.linked, _Side.shape, _Side.record, _Side.operands):
            for gap in self._gaps(both):
                self._pair(gap, key, align)

    def _debug_within(self, spans: tuple[range, range]) -> None:
        self.a.anchor(spans[0])
        self.b.anchor(spans[1])
        both = self._select(spans, lambda side, at: side.module.debug[at])
        self._digest(both)
        self._pair(both, _Side.in_place, pair_equal)
        # Lines that all shifted by one can look as if they had moved.
        left, right = self._keys(self._free(both), _Side.content)
        if Counter(left) != Counter(right):
            self._pair(both, _Side.record_in_place, pair_equal)
        self._pair(both, _Side.content, pair_equal)

    def _follow(self) -> None:
        """Matches the definitions that matched instructions use in the same place."""
        a, b = self.a, self.b
        self.budget.check()
        self.unfollowed.reverse()
        while self.unfollowed:
            i, j = self.unfollowed.pop()
            uses = a.module.targets[i], b.module.targets[j]
            for p, q in zip(*uses, strict=True) if len(uses[0]) == len(uses[1]) else ():
                if p in a.tags or q in b.tags or p is None or q is None:
                    continue
                shared = p in a.module.preamble and q in b.module.preamble
                if shared and _alike(a.instructions[p], b.instructions[q]):
                    self._join(p, q)

    def _pair(self, both: _Both, key: _Key, pairing: _Pairing) -> None:
        self.budget.check()
        left, right = self._free(both)
        if left and right:
            for i, j in pairing(*self._keys((left, right), key)):
                self._join(left[i], right[j])

    def _join(self, i: int, j: int) -> None:
        self.partners[i] = j
        self.a.tags[i] = self.b.tags[j] = i
        self.a.looks[i] = self.b.looks[j] = (i,)
        self.unfollowed.append((i, j))

    def _gaps(self, both: _Both) -> list[_Both]:
        left, right = both
        if not all(self._free(both)):
            return []
        places = {position: j for j, position in enumerate(right)}
        pairs = [(i, places.get(self.partners.get(at, -1), -1)) for i, at in enumerate(left)]
        kept = in_order([pair for pair in pairs if pair[1] >= 0])
        return [
            (left[x.start : x.stop], right[y.start : y.stop])
            for x, y in gaps(kept, len(left), len(right))
        ]

    def _digest(self, both: _Both) -> None:
        self.budget.check()
        self.a.digest(both[0])
        self.b.digest(both[1])

    def _free(self, both: _Both) -> _Both:
        return self.a.free(both[0]), self.b.free(both[1])

    def _keys(self, both: _Both, key: _Key) -> tuple[list[Hashable], list[Hashable]]:
        return [key(self.a, at) for at in both[0]], [key(self.b, at) for at in both[1]]

    def _select(self, both: _Both, wanted: Callable[[_Side, int], bool]) -> _Both:
        left, right = both
        return [i for i in left if wanted(self.a, i)], [j for j in right if wanted(self.b, j)]

    def _preamble(self, wanted: Callable[[SpirvInstruction], bool]) -> _Both:
        both = self.a.module.preamble, self.b.module.preamble
        return self._select(both, lambda side, at: wanted(side.instructions[at]))

    def _with_names(self, both: _Both) -> _Both:
        return self._select(both, lambda side, at: side.instructions[at].result in side.names)


def _is_debug_node(instruction: SpirvInstruction) -> bool:
    return instruction.record.startswith("Debug")


def _has_subject(side: _Side, position: int) -> bool:
    each = side.instructions[position]
    return each.record != "OpCapability" and None not in side.links(position)[:1]


def _alike(x: SpirvInstruction, y: SpirvInstruction) -> bool:
    constants = "Constant" in x.record and "Constant" in y.record and is_value(x) and is_value(y)
    return x.record == y.record or constants
