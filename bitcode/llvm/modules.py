"""Compares one module of each file, from reading their bodies to the findings."""

from bitcode.budget import Budget
from bitcode.comparison import Finding, Impact, Kind
from bitcode.llvm.explain.encoding import module_encoding
from bitcode.llvm.explain.module import PART, explain_mapping
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.matcher import match, match_the_rest
from bitcode.llvm.match.reach import reach
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.shortcut import equal_bodies
from bitcode.llvm.stubs import read_shared_bodies, replace_stubs, stubs_to_read
from bitcode.wording import counted


class ModulePair:
    """Two modules as graphs."""

    def __init__(self, a: ModuleReader, b: ModuleReader, budget: Budget) -> None:
        self._a, self._b = a, b
        self._budget = budget
        if not (skip := equal_bodies(a, b)):
            read_shared_bodies(a, b)
        a.finish(skip or a.graph.left_out)
        b.finish(skip or b.graph.left_out)
        self._is_whole = not (skip or a.graph.left_out or b.graph.left_out)
        self._reach = reach(a.graph, whole=self._is_whole), reach(b.graph, whole=self._is_whole)

    def findings(self) -> list[Finding]:
        mapping = self._match()
        found = explain_mapping(mapping, *self._reach)
        return found + module_encoding(self._a.module, self._b.module, mapping, found)

    def omissions(self) -> list[Finding]:
        """Says so if bodies were left out."""
        if not (count := max(len(reader.graph.left_out) for reader in (self._a, self._b))):
            return []
        read = counted(len(self._a.graph.bodies), "function")
        summary = f"the code differs throughout: {read} were compared, and {count:,} were not"
        return [Finding(Kind.CHANGED, Impact.CODE, PART, "FUNCTIONS", count, summary)]

    def debug_declarations(self) -> set[str]:
        """The names of the symbols that, on one side or both, only debug info uses."""
        return {
            reader.graph.names[node]
            for reader, reached in zip((self._a, self._b), self._reach, strict=True)
            for node in reader.graph.globals
            if node in reached.with_declarations and node not in reached.code
        }

    def _match(self) -> NodeMapping:
        a, b = self._a, self._b
        mapping = match(a.graph, b.graph, self._reach[0].with_declarations, self._budget)
        while any(wanted := stubs_to_read(mapping)):
            replace_stubs(a, wanted[0])
            replace_stubs(b, wanted[1])
            self._reach = reach(a.graph, whole=self._is_whole), reach(b.graph, whole=self._is_whole)
            match_the_rest(mapping, self._reach[0].with_declarations)
        return mapping
