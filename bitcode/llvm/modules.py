"""Compares one module of each file, from reading their bodies to the findings."""

from bitcode.budget import Budget
from bitcode.comparison import Finding
from bitcode.llvm.explain.encoding import module_encoding
from bitcode.llvm.explain.module import explain_mapping
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.matcher import match, match_the_rest
from bitcode.llvm.match.reach import reach
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.shortcut import equal_bodies
from bitcode.llvm.stubs import read_shared_bodies, replace_stubs, stubs_to_read


class ModulePair:
    """Two modules as graphs."""

    def __init__(self, a: ModuleReader, b: ModuleReader, budget: Budget) -> None:
        self._a, self._b = a, b
        self._budget = budget
        if not (skip := equal_bodies(a, b)):
            read_shared_bodies(a, b)
        self._reach = reach(a.finish(skip), whole=not skip), reach(b.finish(skip), whole=not skip)

    def findings(self) -> list[Finding]:
        mapping = self._match()
        found = explain_mapping(mapping, *self._reach)
        return found + module_encoding(self._a.module, self._b.module, mapping, found)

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
            self._reach = reach(a.graph), reach(b.graph)
            match_the_rest(mapping, self._reach[0].with_declarations)
        return mapping
