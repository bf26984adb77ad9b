"""Finds what is wrong with modules, alone or together, without a second build to compare with."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from bitcode.bitstream.reader import read_bitstream
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget, collector_paused
from bitcode.inspection import Lint, LintFacts, ProbeChecksum
from bitcode.llvm.explain.printer import Printer
from bitcode.llvm.file import BitcodeFile, split
from bitcode.llvm.graph import NAMED_NODE, NULL, Graph, signed
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.resolve.values import attributes_of
from bitcode.llvm.roles import AVAILABLE_EXTERNALLY, PROBES, BlockId
from bitcode.llvm.spelling import clip, joined, printable

DUPLICATE_NAMED_METADATA = "duplicate-named-metadata"
PROBE_CHECKSUM_MISMATCH = "probe-checksum-mismatch"

_STALE_PROFILE = '"profile-checksum-mismatch"'


@collector_paused()
def lint_facts(data: bytes, path: str) -> LintFacts:
    budget = Budget(MAX_INSPECTION_SECONDS)
    stream = read_bitstream(data, budget, skip={BlockId.FUNCTION})
    return facts_of(split(stream), path, budget)


def facts_of(file: BitcodeFile, path: str, budget: Budget) -> LintFacts:
    lints: list[Lint] = []
    probes: list[ProbeChecksum] = []
    for module in file.modules:
        graph = ModuleReader(module, budget).graph
        borrowed = {
            graph.names[node]: node
            for node in graph.globals
            if graph.literal(node, "linkage") == AVAILABLE_EXTERNALLY
        }
        lints += _duplicates(graph, path)
        lints += _stale_profiles(graph, borrowed, path)
        probes += _probes(graph, borrowed)
    return LintFacts(path, tuple(lints), tuple(dict.fromkeys(probes)))


def lint(facts: Iterable[LintFacts]) -> tuple[Lint, ...]:
    """Each file's own lints, then those that show only across files."""
    lints: list[Lint] = []
    functions: dict[str, str] = {}
    paths: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in facts:
        lints += file.lints
        for probe in file.probes:
            functions[probe.guid] = probe.function
            paths[probe.guid][probe.checksum].append(file.path)
    for guid, by_checksum in paths.items():
        if len(by_checksum) > 1:
            seen = [
                f"{checksum} in {joined(where, most=2)}" for checksum, where in by_checksum.items()
            ]
            summary = (
                f"{functions[guid]} (GUID {guid}) has different probe checksums:"
                f" {joined(seen, most=4)}. Its IR is unstable, or it breaks the one-definition rule"
            )
            concerned = dict.fromkeys(path for where in by_checksum.values() for path in where)
            lints.append(Lint(PROBE_CHECKSUM_MISMATCH, summary, tuple(concerned)))
    return tuple(lints)


def _duplicates(graph: Graph, path: str) -> Iterator[Lint]:
    printer = Printer(graph)
    for node in graph.facts.values():
        if graph.shape(node) is not NAMED_NODE:
            continue
        repeated = [item for item in Counter(graph.refs[node]).items() if item[1] > 1]
        if repeated:
            what = joined(repeated, lambda item: f"{printer.operand(item[0])} {item[1]} times", 3)
            summary = f"!{clip(graph.literal(node, 'name'))} lists {what}"
            yield Lint(DUPLICATE_NAMED_METADATA, printable(summary), (path,))


def _stale_profiles(graph: Graph, borrowed: dict[str, int], path: str) -> Iterator[Lint]:
    """A lint for each available_externally function that is marked as not fitting its profile.

    The descriptor of a borrowed body may describe another definition; its attribute does not.
    """
    stale = {
        group
        for group in graph.numbering["attribute group", NULL][1]
        for _, attribute, _ in attributes_of(graph, [group])
        if attribute.name == _STALE_PROFILE
    }
    lists = graph.numbering["attribute list", NULL][1]
    marked = {node for node in lists if not stale.isdisjoint(graph.refs[node])}
    for name, node in borrowed.items():
        if graph.ref(node, "attributes") in marked:
            summary = f"{clip(name)} is available_externally and marked {_STALE_PROFILE}"
            yield Lint(PROBE_CHECKSUM_MISMATCH, printable(summary), (path,))


def _probes(graph: Graph, borrowed: dict[str, int]) -> Iterator[ProbeChecksum]:
    """The checksum of each function that is not borrowed.

    A descriptor is a GUID, a checksum and a name.
    """
    for descriptor in graph.named_node(PROBES):
        if len(refs := graph.refs[descriptor]) == 3 and graph.string(refs[2]) not in borrowed:
            guid, checksum = (_unsigned(graph, graph.ref(ref, "value")) for ref in refs[:2])
            yield ProbeChecksum(printable(clip(graph.string(refs[2]), 200)), guid, checksum)


def _unsigned(graph: Graph, constant: int) -> str:
    return str(signed(graph.literal(constant, "value") or 0) % (1 << 64))
