"""Answers what a reader asks of a node: what is it called, whose is it, where in the source?"""

from bisect import bisect
from functools import cached_property
from itertools import chain

from bitcode.comparison import Location
from bitcode.llvm.graph import ARGUMENT, NULL, Graph, Sort
from bitcode.llvm.roles import CALLEE, CALLS, INSTRUCTIONS, VOID, Effect
from bitcode.llvm.spelling import clip

_MAX_LINE = 200
_MAX_WALK = 64
_NAMELESS = (Sort.METADATA, Sort.CONSTANT, Sort.ATTRIBUTES)
_WITH_RESULT = frozenset(
    known.layout.shape.record for known in INSTRUCTIONS.values() if known.effect is Effect.VALUE
)
_TYPE_PLACES = dict.fromkeys(("INST_CALL", "INST_INVOKE", "INST_CAST", "INST_LOAD"), 1)
"""Which reference leads to the type of a result, where it is not the first."""
_FLOAT_TYPES = frozenset(
    f"TYPE_{name}" for name in ("HALF", "BFLOAT", "FLOAT", "DOUBLE", "X86_FP80", "FP128")
)


class Index:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._functions = list(graph.bodies)
        self._starts = [body.nodes.start for body in graph.bodies.values()]
        self._slots: dict[int, dict[int, int]] = {}

    def function(self, node: int) -> int:
        """The function whose block defines the node, or NULL."""
        index = bisect(self._starts, node) - 1
        if index < 0 or node not in self.graph.bodies[self._functions[index]].nodes:
            return NULL
        return self._functions[index]

    def slot(self, node: int) -> int:
        """An unnamed local's position in its function, which debug records do not shift."""
        function = self.function(node)
        if function not in self._slots:
            body = self.graph.bodies[function]
            self._slots[function] = {n: i for i, n in enumerate(body.arguments + body.code())}
        return self._slots[function].get(node, 0)

    def name(self, node: int) -> str:
        """What the user calls a symbol, or what debug info describes; may be empty."""
        graph = self.graph
        if graph.shape(node).record == "COMPILE_UNIT":
            node = graph.ref(node, "file")
        if graph.shape(node).sort is Sort.DEBUG_INFO:
            return graph.string(graph.ref(node, "name") or graph.ref(node, "filename"))
        return graph.names.get(node, "")

    def spoken_name(self, node: int) -> str:
        """The same, but a C++ symbol goes by its name in the source where debug info has it."""
        name = self.name(node)
        mangled = name.startswith(("_Z", "?"))
        origin = self.graph.stubs.get(node)
        source_name = origin.name if origin else self.name(self.graph.described_by(node))
        return clip((mangled and source_name) or name)

    def owner(self, node: int) -> int:
        """The node itself, or the nearest user of one that has no name, such as a constant."""
        for _ in range(_MAX_WALK):
            if self.graph.shape(node).sort not in _NAMELESS or node not in self._users:
                break
            node = self._users[node]
        return node

    def attachment_kind(self, node: int) -> str:
        attached = self.graph.attachments.get(self._users.get(node, NULL), {})
        return next((kind for kind, targets in attached.items() if node in targets), "")

    def title(self, node: int) -> str:
        """A fact's title."""
        return self._titles.get(node, "")

    def variable(self, node: int) -> int:
        """The variable or label that a debug call or record describes, or NULL."""
        graph = self.graph
        wanted = ("LOCAL_VAR", "LABEL")
        return next((ref for ref in graph.refs[node] if graph.shape(ref).record in wanted), NULL)

    def callee(self, node: int) -> int:
        return self.graph.refs[node][CALLEE] if self.graph.shape(node) in CALLS else NULL

    def has_result(self, node: int) -> bool:
        graph = self.graph
        if graph.shape(node) in CALLS:
            return graph.shape(graph.refs[graph.refs[node][1]][0]) is not VOID
        return graph.shape(node).record in _WITH_RESULT

    def is_float(self, node: int) -> bool:
        """Whether a value has a floating-point type.

        `add` and `fadd` share a number, and records state few types: follow the operands.
        """
        graph = self.graph
        for _ in range(_MAX_WALK):
            shape, refs = graph.shape(node), graph.refs[node]
            if shape is ARGUMENT:
                refs = graph.refs[graph.refs[self.function(node)][0]]
                place = 1 + graph.labels[node][1]
            elif shape.record == "INST_EXTRACTVAL" and refs and graph.shape(refs[0]) in CALLS:
                refs = graph.refs[graph.ref(graph.refs[refs[0]][1], "result")]
                place = sum(graph.labels[node][1:2])
            elif shape.record == "INST_BINOP":
                # The second operand is more often a constant, which states its type.
                place = 1 if graph.shape(refs[-1] if refs else NULL).sort is Sort.CONSTANT else 0
            else:
                place = _TYPE_PLACES.get(shape.record, 0)
            if place >= len(refs) or shape.record == "INST_CMP2":
                break
            node = refs[place]
        return graph.shape(node).record in _FLOAT_TYPES

    def subprogram(self, scope: int) -> int:
        for _ in range(_MAX_WALK):
            if scope == NULL or self.graph.shape(scope).record == "SUBPROGRAM":
                return scope
            scope = self.graph.ref(scope, "scope")
        return NULL

    def debug_location(self, node: int) -> int:
        return self.graph.locations.get(node) or self.graph.ref(node, "location")

    def location(self, node: int) -> Location | None:
        """Where an instruction, a global or a piece of debug info stands in the source."""
        graph = self.graph
        node = graph.described_by(node) or self.debug_location(node) or node
        file = graph.ref(node, "file") or graph.ref(graph.ref(node, "scope"), "file")
        name, line = self.name(file), graph.literal(node, "line")
        if origin := graph.stubs.get(node):
            name, line = origin.file, origin.line
        if not name or not line:
            return None
        lines = self._sources.get(_normal(name), [])
        text = clip(lines[line - 1].rstrip(), _MAX_LINE) if line <= len(lines) else None
        return Location(name, line, text)

    @cached_property
    def _users(self) -> dict[int, int]:
        graph = self.graph
        queue = [*graph.facts.values(), *graph.globals]
        queue += [node for body in graph.bodies.values() for node in body.stream]
        users = dict.fromkeys(queue, NULL)
        for node in queue:
            for used in chain(graph.refs[node], *graph.attachments.get(node, {}).values()):
                if used not in users:
                    users[used] = node
                    queue.append(used)
        return users

    @cached_property
    def _titles(self) -> dict[int, str]:
        return {node: title for (title, _), node in self.graph.facts.items()}

    @cached_property
    def embedded_sources(self) -> dict[int, tuple[str, int]]:
        """For each node that holds a source file: the file's name, and the string with its text."""
        graph = self.graph
        sources = {
            node: (graph.string(refs[0]), refs[1])
            for node in graph.named_node("dx.source.contents")
            if len(refs := graph.refs[node]) == 2
        }
        for node, label in enumerate(graph.labels):
            if label[0].record == "FILE" and (source := graph.ref(node, "source")):
                sources[node] = (self.name(node), source)
        return sources

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        files = self.embedded_sources.values()
        lines = {
            text: self.graph.string(text, None).split("\n") for text in {text for _, text in files}
        }
        return {_normal(name): lines[text] for name, text in files}


def _normal(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")
