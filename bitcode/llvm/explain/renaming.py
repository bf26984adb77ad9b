"""Reports all the symbols whose names differ only in a hash as one renaming."""

from dataclasses import replace

from bitcode.comparison import MAX_ROWS, Kind, Row, worst
from bitcode.hashed_names import HashOrigin, changed_hashes, hashes_in, without_hashes
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Note, few, finding
from bitcode.llvm.explain.spelling import clip, joined
from bitcode.llvm.graph import STRING, Sort
from bitcode.llvm.match.verify import Aspect, NodeDifference
from bitcode.llvm.resolve.module import COMDAT
from bitcode.wording import counted


def report_renaming(
    changes: ChangeWriter, differences: list[NodeDifference]
) -> list[NodeDifference]:
    """Gives the differences that a renaming does not account for."""
    a, b = changes.a.graph, changes.b.graph
    names = {
        one: (a.names[one.a], b.names.get(one.b, ""))
        for one in differences
        if one.aspect is Aspect.NAME and a.shape(one.a).sort is Sort.GLOBAL
    }
    hashed = {
        one: pair
        for one, pair in names.items()
        if without_hashes(pair[0]) == without_hashes(pair[1])
    }
    renamed = set(names.values())
    echoes = [
        one
        for one in (differences if names else ())
        if _is_comdat_of(changes, one, renamed) or (hashed and _differs_in_hash(changes, one))
    ]
    if not (hashed or echoes):
        return differences
    if hashed:
        impact = worst(one.impact for one in (*hashed, *echoes))
        notes = [
            Note("", (_row(*pair),), pair, pair[0] * (one.a in a.bodies))
            for one, pair in list(hashed.items())[:MAX_ROWS]
        ]
        hashes = list(
            dict.fromkeys(each for pair in hashed.values() for each in changed_hashes(*pair))
        )
        summary = _summary(list(hashed.values()), hashes, len(echoes))
        part = changes.groups.part
        whole = finding(Kind.RENAMED, impact, part, "SYMBOL_NAME", len(hashed), summary, notes)
        clues = few(origin and origin.clue for origin, _, _ in hashes)
        changes.groups.add_whole(replace(whole, clues=tuple(clues)))
    told = {*hashed, *echoes}
    return [one for one in differences if one not in told]


def _is_comdat_of(changes: ChangeWriter, one: NodeDifference, names: set[tuple[str, str]]) -> bool:
    ours, theirs = changes.a.graph.labels[one.a], changes.b.graph.labels[one.b]
    both = ours[0] is theirs[0] is COMDAT
    return both and (ours[1], theirs[1]) in names and ours[2:] == theirs[2:]


def _differs_in_hash(changes: ChangeWriter, one: NodeDifference) -> bool:
    """Whether two strings or comdats differ only in the hashes that matching hid."""
    ours, theirs = changes.mapping.a.labels[one.a], changes.mapping.b.labels[one.b]
    return ours[0] in (STRING, COMDAT) and ours == theirs


def _row(old: str, new: str) -> Row:
    # Most hashes end a name, so a long name loses its middle, unless the hash stands there.
    short = [name if len(name) <= 300 else f"{name[:150]}…{name[-150:]}" for name in (old, new)]
    if short[0] == short[1]:
        short = [" ".join(found for _, found in hashes_in(name)) for name in (old, new)]
    return Row(f"@{short[0][:301]}", f"@{short[1][:301]}")


def _summary(
    names: list[tuple[str, str]], hashes: list[tuple[HashOrigin | None, str, str]], echoes: int
) -> str:
    patterns = list(dict.fromkeys(without_hashes(old) for old, _ in names))
    summary = (
        f"{counted(len(names), 'symbol')} renamed: only the hash differs in"
        f" {joined(patterns, clip, 2)} ({joined(hashes, lambda h: f'{h[1]} → {h[2]}', 1)})"
    )
    if origins := few(origin and origin.words for origin, _, _ in hashes):
        summary += f", which is {' or '.join(origins)}"
    return summary + f"; the same hashes stand in {counted(echoes, 'other record')}" * bool(echoes)
