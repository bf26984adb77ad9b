"""Describes records that stand in another order, or have other ids."""

from collections import defaultdict
from collections.abc import Callable

from bitcode.alignment import Pair
from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Row
from bitcode.llvm.explain.groups import Remark, few, finding, with_context
from bitcode.llvm.explain.printer import Printer
from bitcode.llvm.graph import NULL
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.verify import Reordering, moved_globals, moved_instructions, renumbered
from bitcode.llvm.spelling import clip, joined

_SHOWN = 4


class _MovedRecords:
    """The moved records of one kind, over any number of sequences."""

    def __init__(self) -> None:
        self.count = 0
        self.notes: list[Remark] = []
        self.rows: list[Row] = []
        self.offset = 0
        """Added to positions, so that the rows of different sequences stay apart."""


class MoveReporter:
    def __init__(self, mapping: NodeMapping, a: Printer, b: Printer, part: str) -> None:
        self.mapping = mapping
        self.a, self.b = a, b
        self.part = part
        self._moves: defaultdict[tuple[Impact, str], _MovedRecords] = defaultdict(_MovedRecords)
        self._variables: set[int] = set()
        """Those that moved debug records describe."""

    def findings(self, code_a: set[int], code_b: set[int]) -> list[Finding]:
        symbols = moved_globals(self.mapping, code_a, code_b)
        for order in (symbols, *moved_instructions(self.mapping)):
            self._add(order, code_a, code_b)
        renumberings = self._renumberings()
        return [self._permuted(*key, moves) for key, moves in self._moves.items()] + renumberings

    def _add(self, order: Reordering, code_a: set[int], code_b: set[int]) -> None:
        graph = self.a.graph
        kinds: defaultdict[tuple[Impact, str], list[Pair]] = defaultdict(list)
        for i, j in order.moved:
            node = order.a[i]
            impact = Impact.CODE if node in code_a or order.b[j] in code_b else Impact.DEBUG
            kinds[impact, graph.shape(node).record].append((i, j))
            if impact is Impact.DEBUG:
                self._variables.add(self.a.index.variable(node))
                if node in graph.locations:
                    kinds[impact, "DEBUG_LOC"].append((i, j))
        for (impact, record), pairs in kinds.items():
            spell = _with_location if record == "DEBUG_LOC" else Printer.line
            self._record(self._moves[impact, record], order, pairs, spell)

    def _record(
        self,
        moves: _MovedRecords,
        order: Reordering,
        pairs: list[Pair],
        spell: Callable[[Printer, int], str],
    ) -> None:
        moves.count += len(pairs)
        if len(moves.rows) >= MAX_ROWS:
            return
        for i, j, stayed in with_context(order.pairs, pairs, set(order.moved)):
            lines = spell(self.a, order.a[i]), spell(self.b, order.b[j])
            moves.rows.append(Row(*lines, moves.offset + i, moves.offset + j, stayed))
            if not stayed:
                moves.notes.append(self._note(order.a[i], order.function))
        moves.offset += max(len(order.a), len(order.b))

    def _note(self, node: int, function: int) -> Remark:
        index = self.a.index
        variable = index.variable(node) if function else NULL
        name = index.name(variable or index.callee(node) or node)
        location = index.location(variable or node)
        subject = clip(name) if name else f"`{clip(self.a.line(node), 60)}`"
        if location:
            subject += f" ({location.file}:{location.line})"
        # After inlining, the user knows a variable by the function that declares it.
        scope = index.subprogram(variable or node)
        return Remark(subject, (), (name,), index.name(scope or function), location)

    def _permuted(self, impact: Impact, record: str, moves: _MovedRecords) -> Finding:
        subjects = joined(few(note.sentence for note in moves.notes), most=_SHOWN)
        summary = f"{_counted(moves.count, f'{record} record')} permuted: {subjects}"
        if functions := few(note.function for note in moves.notes):
            summary += f" in {joined(functions, clip, _SHOWN)}"
        notes = [Remark("", tuple(moves.rows)), *moves.notes]
        return finding(Kind.PERMUTED, impact, self.part, record, moves.count, summary, notes)

    def _renumberings(self) -> list[Finding]:
        spaces: defaultdict[str, list[tuple[int, int, int, int]]] = defaultdict(list)
        for space, x, y, id_a, id_b in renumbered(self.mapping):
            spaces[space].append((x, y, id_a, id_b))
        self._add_variables(
            [entry for entry in spaces.get("metadata", []) if entry[0] in self._variables]
        )
        findings = []
        for space, entries in spaces.items():
            notes = [
                Remark(
                    "", (Row(self.a.line(x), self.b.line(y), id_a, id_b),), (self.a.index.name(x),)
                )
                for x, y, id_a, id_b in entries[:MAX_ROWS]
            ]
            summary = f"{_counted(len(entries), f'{space} id')} renumbered"
            record = space.upper().replace(" ", "_")
            count = len(entries)
            findings.append(
                finding(Kind.RENUMBERED, Impact.ENCODING, self.part, record, count, summary, notes)
            )
        return findings

    def _add_variables(self, entries: list[tuple[int, int, int, int]]) -> None:
        """Counts these renumbered variables as moved.

        Metadata is written in the order of first use, so a variable moves with its record.
        """
        for x, y, id_a, id_b in entries:
            moves = self._moves[Impact.DEBUG, self.a.graph.shape(x).record]
            moves.count += 1
            if len(moves.rows) < MAX_ROWS:
                moves.notes.append(self._note(x, NULL))
                moves.rows.append(Row(self.a.line(x), self.b.line(y), id_a, id_b))


def _with_location(printer: Printer, node: int) -> str:
    location = printer.graph.locations.get(node)
    return printer.line(node) + (f", !dbg {printer.operand(location)}" if location else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
