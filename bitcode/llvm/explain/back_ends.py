"""Tells which differences, harmless as they look, can change what a back end or a linker makes."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Row, worst
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Remark, few, finding
from bitcode.llvm.explain.index import Index
from bitcode.llvm.explain.printer import Printer
from bitcode.llvm.graph import ARGUMENT, BASIC_BLOCK, LOOP_ID, NULL, Graph, Sort, UseList
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.verify import Aspect, NodeDifference
from bitcode.llvm.resolve.values import attributes_of
from bitcode.llvm.roles import CALLS, PROBES
from bitcode.llvm.spelling import CONVENTIONS, clip, joined

_KERNELS = ("amdgpu_kernel", "spir_kernel")
_MAX_INLINING_DEPTH = 256
_NOT_IN_BTF = {
    "COMPILE_UNIT": {"producer", "flags", "file", "splitDebugFilename", "sysroot", "sdk"},
    "FILE": {"checksum"},
}

_FULL_DEBUG, _LINE_TABLES = 1, 2
_READ_BY_SAMPLE_PROFILES = frozenset(
    {"DEBUG_LOC", "LEXICAL_BLOCK_FILE", "LOCATION", "SOURCE_LINE", "SUBPROGRAM", "INLINING"}
)


class Consumers:
    """Finds the names and debug info that a back end or a host reads, which makes them code."""

    def __init__(self, changes: ChangeWriter, code_a: set[int], code_b: set[int]) -> None:
        self.mapping = changes.mapping
        self.a, self.b = changes.a.index, changes.b.index
        self.code_a, self.code_b = code_a, code_b
        self._latches: dict[int, set[int]] = {}

    def weigh(self, difference: NodeDifference) -> NodeDifference:
        """The difference, as `code` and with the reason if a back end or a host consumes it."""
        if difference.impact is not Impact.DEBUG:
            return difference
        reason = next(filter(None, (rule(self, difference) for rule in _RULES)), "")
        if not reason:
            return difference
        return difference._replace(impact=Impact.CODE, reason=reason)

    def _kernel_argument(self, difference: NodeDifference) -> str:
        graph = self.a.graph
        if difference.aspect is not Aspect.NAME or graph.shape(difference.a) is not ARGUMENT:
            return ""
        function = self.a.function(difference.a)
        is_kernel = CONVENTIONS.get(graph.literal(function, "cc")) in _KERNELS
        # OpenCL can list the names in metadata, which a back end then prefers.
        listed = graph.attachments.get(function, {}).get("kernel_arg_name", [NULL])[0]
        if not is_kernel or graph.literal(difference.a, "number") < len(graph.refs[listed]):
            return ""
        return "the names of a kernel's arguments go into the code object, where a host reads them"

    def _loop(self, difference: NodeDifference) -> str:
        if difference.attachment != LOOP_ID:
            return ""
        ours = self.a.graph.attachments.get(difference.a, {}).get(LOOP_ID, [])
        theirs = self.b.graph.attachments.get(difference.b, {}).get(LOOP_ID, [])
        if not (self.code_a.isdisjoint(ours) and self.code_b.isdisjoint(theirs)):
            return "other metadata names the loop by this node"
        function = self.a.function(difference.a)
        if function and function not in self._latches:
            self._latches[function] = self._regrouped_latches(function)
        if difference.a in self._latches.get(function, ()):
            return "a loop keeps its properties only if all its latches have the same node"
        return ""

    def _regrouped_latches(self, function: int) -> set[int]:
        """The branches back to one block that share a node with properties on one side only."""
        a, b = self.a.graph, self.b.graph
        branches: defaultdict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        for node in a.bodies[function].stream:
            ours = a.attachments.get(node, {})
            theirs = b.attachments.get(self.mapping.a.partner[node], {})
            if LOOP_ID in ours and LOOP_ID in theirs and a.refs[ours.get("llvm.loop", [NULL])[0]]:
                for target in a.refs[node]:
                    if a.shape(target) is BASIC_BLOCK:
                        branches[target][node] = ours[LOOP_ID][0], theirs[LOOP_ID][0]
        regrouped: set[int] = set()
        for header, loops in branches.items():
            if _regrouped(loops):
                self.mapping.budget.check()
                outside = _reached_around(a, function, header)
                latches = {node: pair for node, pair in loops.items() if node not in outside}
                regrouped.update(latches if _regrouped(latches) else ())
        return regrouped

    def _btf(self, difference: NodeDifference) -> str:
        if not (described := self._described_for_btf):
            return ""
        aspect, _, x, y, attachment, _ = difference
        if aspect is Aspect.LOCATION:
            consumed = x in self.code_a
        elif aspect is Aspect.ATTACHMENT:
            consumed = attachment == "dbg"
        else:
            consumed = (x in described[0] or y in described[1]) and not self._skipped_by_btf(x, y)
        reason = "BPF objects ship their types, names and lines as BTF, which the kernel reads"
        return reason * consumed

    @cached_property
    def _described_for_btf(self) -> list[set[int]]:
        graphs = self.a.graph, self.b.graph
        is_bpf = any(graph.triple().startswith("bpf") for graph in graphs)
        return [_described(graph) for graph in graphs if is_bpf]

    def _skipped_by_btf(self, x: int, y: int) -> bool:
        a, b, partner = self.a.graph, self.b.graph, self.mapping.a.partner
        shape = a.shape(x)
        if shape.record == b.shape(y).record == "LOCAL_VAR":
            return not a.literal(x, "arg") and not b.literal(y, "arg")
        if shape.record not in _NOT_IN_BTF or a.labels[x] != b.labels[y]:
            return False
        differing = {name for name in shape.refs if partner[a.ref(x, name)] != b.ref(y, name)}
        return differing <= _NOT_IN_BTF[shape.record]

    def _source_name(self, difference: NodeDifference) -> str:
        graph = self.a.graph
        if graph.shape(difference.a).record != "SOURCE_FILENAME":
            return ""
        lists = {"llvm.global_ctors", "llvm.global_dtors"}
        if not graph.triple().startswith("nvptx") or lists.isdisjoint(graph.names.values()):
            return ""
        return "PTX names its global constructors and destructors after a hash of it"


_RULES = (Consumers._kernel_argument, Consumers._loop, Consumers._btf, Consumers._source_name)


def _regrouped(loops: dict[int, tuple[int, int]]) -> bool:
    pairs = set(loops.values())
    return not len(pairs) == len({x for x, _ in pairs}) == len({y for _, y in pairs})


def _reached_around(graph: Graph, function: int, header: int) -> set[int]:
    """The instructions that control can reach without passing through a block."""
    members: dict[int, list[int]] = {}
    for node in graph.bodies[function].code():
        if graph.shape(node) is BASIC_BLOCK:
            members[node] = inside = []
        else:
            inside.append(node)
    pending, reached = list(members)[:1], {header}
    for block in pending:
        if block not in reached:
            reached.update([block], members[block])
            last = [node for node in members[block][-2:] if graph.shape(node).record != "INST_PHI"]
            pending += [ref for node in last for ref in graph.refs[node] if ref in members]
    return reached


def _described(graph: Graph) -> set[int]:
    """The debug info that compile units, globals and locations lead to."""
    roots = {graph.facts.get(("!llvm.dbg.cu", 0), NULL), *graph.locations.values()}
    for attached in graph.attachments.values():
        roots.update(attached.get("dbg", ()))
    return graph.spread(roots, set()) - {NULL}


def report_probes(changes: ChangeWriter) -> None:
    """Reports the calls whose pseudo probes differ: their ids are kept in discriminators."""
    a, b = changes.a.index, changes.b.index
    if not a.graph.named_node(PROBES) and not b.graph.named_node(PROBES):
        return
    reason = "probes go into the .pseudo_probe section, by which a profile is matched to the code"
    for body in a.graph.bodies.values():
        changes.mapping.budget.check()
        for x in body.code():
            y = changes.mapping.a.partner[x]
            if y <= NULL or a.graph.shape(x) not in CALLS:
                continue
            old, new = _probes(a, x), _probes(b, y)
            if old != new:
                before, after = (
                    " inlined at ".join(map(_spelled_probe, side)) for side in (old, new)
                )
                row = Row(before or "none", after or "none")
                sentence = f"the probe of `{clip(changes.a.line(x))}`: {row.a} → {row.b}"
                note = partial(changes.note, x, y, sentence, row)
                changes.groups.add(Kind.CHANGED, Impact.CODE, "PSEUDO_PROBE", note, reason=reason)


def _probes(index: Index, call: int) -> list[tuple[str, int]]:
    """The function and the discriminator of a call, and of each call that it was inlined into."""
    graph = index.graph
    found: list[tuple[str, int]] = []
    location = graph.locations.get(call, NULL)
    while location and len(found) < _MAX_INLINING_DEPTH:
        scope = graph.ref(location, "scope")
        function = index.subprogram(scope)
        name = graph.string(graph.ref(function, "linkageName")) or index.name(function)
        found.append((name, graph.literal(scope, "discriminator") or 0))
        location = graph.ref(location, "inlinedAt")
    # The probe of a block has its function and its id among its arguments.
    if found and not found[0][1]:
        found[0] = ("", 0)
    return [] if found == [("", 0)] else found


def _spelled_probe(probe: tuple[str, int]) -> str:
    function, discriminator = probe
    if discriminator & 7 != 7:
        return f"discriminator {discriminator} of {function}" if function else "a block"
    return f"id {discriminator >> 3 & 0x1FFF} of {function} (discriminator {discriminator})"


def warned(one: Finding, how: str) -> Finding:
    summary = f"{one.summary}; this can change a later step, as {how}"
    return replace(one, summary=summary, affects_later_steps=True)


def with_later_steps(findings: list[Finding], a: Graph, b: Graph) -> list[Finding]:
    """Marks the findings about debug info that an optimiser or an assembler goes by."""
    if worst(one.impact for one in findings) is not Impact.DEBUG:
        return findings
    if _uses_sample_profile(a):
        how = "a sample profile is matched to the code by lines and discriminators"
        findings = [
            warned(one, how) if one.record in _READ_BY_SAMPLE_PROFILES else one for one in findings
        ]
    if a.triple().startswith("nvptx") and _debugs_ptx(a) != _debugs_ptx(b):
        how = "PTX with debug info names `debug` as its target, which stops ptxas optimising"
        findings = [warned(findings[0], how), *findings[1:]]
    return findings


def _uses_sample_profile(graph: Graph) -> bool:
    attributes = attributes_of(graph, graph.numbering["attribute group", NULL][1])
    return any(attribute.name == '"use-sample-profile"' for _, attribute, _ in attributes)


def _debugs_ptx(graph: Graph) -> bool:
    kinds = {graph.literal(unit, "emissionKind") for unit in graph.named_node("llvm.dbg.cu")}
    return not kinds.isdisjoint((_FULL_DEBUG, _LINE_TABLES))


def moved_uses(mapping: NodeMapping, part: str, *, beside_debug: bool) -> Finding | None:
    """A finding about the values whose uses are recorded in another order, if there are any.

    `beside_debug` leaves out the values whose uses follow from differences in debug calls.
    """
    a, b, partner = mapping.a.graph, mapping.b.graph, mapping.a.partner
    ours, theirs = _by_value(a), _by_value(b)
    values = [
        x
        for x in dict.fromkeys([*ours, *(mapping.b.partner[y] for y in theirs)])
        if x > NULL
        and partner[x] > NULL
        and not (beside_debug and _is_used_by_debug_calls(a, x))
        and _orders(ours[x]) != _orders(theirs[partner[x]])
    ]
    if not values:
        return None
    printer = Printer(a)
    index, notes = printer.index, []
    for x in values[:MAX_ROWS]:
        old, new = ours[x], theirs[partner[x]]
        function = old[0].function if old else max(mapping.b.partner[new[0].function], NULL)
        value = printer.operand(x)
        if a.shape(x).sort is Sort.LOCAL and x not in a.names and index.has_result(x):
            value = f"`{clip(printer.line(x), 80)}`"
        row = Row(f"uses of {value}: {_spelled(old)}", f"uses of {value}: {_spelled(new)}")
        sentence = clip(value) + (f" in {index.spoken_name(function)}" if function else "")
        notes.append(
            Remark(sentence, (row,), (index.name(x),), index.name(function), index.location(x))
        )
    where = joined(few(note.sentence for note in notes), most=3)
    summary = f"the recorded order of uses differs for {where}"
    found = finding(Kind.ENCODING, Impact.ENCODING, part, "USELIST", len(values), summary, notes)
    return warned(found, "optimisers and back ends visit uses in that order")


def _is_used_by_debug_calls(graph: Graph, node: int) -> bool:
    """Whether debug calls can change a value's use list: it is their callee, or a plain constant.

    No pass walks the uses of a plain constant, and LLVM 21 dropped those lists.
    """
    plain = graph.shape(node).sort is Sort.CONSTANT and len(graph.refs[node]) == 1
    return plain or node in graph.debug_roots


def _by_value(graph: Graph) -> defaultdict[int, list[UseList]]:
    lists = defaultdict(list)
    for uses in graph.use_lists:
        lists[uses.value].append(uses)
    return lists


def _orders(lists: list[UseList]) -> list[tuple[int, ...]]:
    return [uses.order for uses in lists]


def _spelled(lists: list[UseList]) -> str:
    return "; ".join(f"in the order {joined(uses.order, most=48)}" for uses in lists) or "as read"
