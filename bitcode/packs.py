"""Compares files of no known format: the shaders in them as shaders, and the rest as bytes."""

from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from bitcode.alignment import Pair, align, moved, pair_equal
from bitcode.budget import Budget
from bitcode.comparison import (
    Clue,
    Comparison,
    Embedded,
    Explain,
    Finding,
    Impact,
    Kind,
    NameAt,
    Part,
    Pending,
    Row,
    conclude,
    part_status,
)
from bitcode.errors import BitcodeError
from bitcode.ranges import by_bytes, compare_bytes
from bitcode.search import Span, find_shaders, gaps, shader_label, stored_names
from bitcode.slices import Bytes, Window, digest, equal
from bitcode.tally import Tally, compare_members

_PART = "pack"
_MAX_GAPS_SHOWN = 3
_MAX_SAMPLED_BYTES = 4 << 20
"""How much of the unpaired shaders is read to find which are alike."""


class _Pack:
    def __init__(self, data: Bytes, shaders: list[Span], name_at: NameAt | None = None) -> None:
        self.data, self.shaders, self._name_at = data, shaders, name_at

    @cached_property
    def names(self) -> list[str]:
        if self._name_at:
            return [self._name_at(shader.start) for shader in self.shaders]
        return stored_names(self.data, self.shaders)

    @cached_property
    def digests(self) -> list[bytes]:
        return [digest(Window(self.data, *shader)) for shader in self.shaders]

    @cached_property
    def gaps(self) -> list[Span]:
        return gaps(self.data, self.shaders)

    def shader(self, number: int) -> Bytes:
        return Window(self.data, *self.shaders[number])

    def label(self, number: int) -> str:
        return self.names[number] or shader_label(number, self.shaders[number])

    def code(self, number: int) -> bytes | None:
        """A digest of a container's program, which its debug info does not change."""
        from bitcode.dxbc.container import read_container

        shader = self.shader(number)
        with suppress(BitcodeError):
            if shader[:4] == b"DXBC" and (part := read_container(shader[:]).find("DXIL")):
                return digest(part.data)
        return None

    def blanked(self) -> bytes:
        """The file with zeros for each shader."""
        data = bytearray(self.data[:])
        for start, stop in self.shaders:
            data[start:stop] = bytes(stop - start)
        return bytes(data)


def compare_packs(a: Bytes, b: Bytes, *, budget: Budget, explain: Explain) -> Comparison:
    sides = _read_both(a, b, budget, None)
    if not sides:
        return by_bytes(a, b, "the file is in no known format")
    left, right = sides
    around = _compare_gaps(left, right)
    contents, listing = _compare_shaders(left, right, budget, explain, same_layout=not around)
    sizes = [sum(stop - start for start, stop in side.shaders) for side in sides]
    parts = [
        Part("shaders", part_status(contents), sizes[0], sizes[1]),
        Part(_PART, part_status([*listing, *around]), len(a) - sizes[0], len(b) - sizes[1]),
    ]
    return conclude(parts, [*contents, *listing, *around])


def compare_embedded(
    name: str,
    a: bytes,
    b: bytes,
    names: tuple[NameAt, NameAt] | None,
    budget: Budget,
    explain: Explain,
) -> Embedded:
    """See `Explain.embedded`."""
    sides = None if a == b else _read_both(a, b, budget, names)
    if not sides:
        return Embedded([], a, b)
    left, right = sides
    rest = left.blanked(), right.blanked()
    in_place = [s.start for s in left.shaders] == [s.start for s in right.shaders]
    if rest[0] == rest[1] and not in_place:
        rest = a, b  # Zeros would hide that a shader has moved.
    contents, listing = _compare_shaders(
        left, right, budget, explain, same_layout=rest[0] == rest[1], holder=name
    )
    return Embedded([*contents, *(finding.inside(name) for finding in listing)], *rest)


def _read_both(
    a: Bytes, b: Bytes, budget: Budget, names: tuple[NameAt, NameAt] | None
) -> tuple[_Pack, _Pack] | None:
    if not (in_a := find_shaders(a, budget)) or not (in_b := find_shaders(b, budget)):
        return None
    return _Pack(a, in_a, names and names[0]), _Pack(b, in_b, names and names[1])


def _compare_shaders(
    a: _Pack, b: _Pack, budget: Budget, explain: Explain, *, same_layout: bool, holder: str = ""
) -> tuple[list[Finding], list[Finding]]:
    """The findings about each pair of shaders, and those about the list of them."""
    pairs = _pair(a, b, same_layout)

    def start(pair: Pair) -> Pending:
        i, j = pair
        if not holder or a.names[i]:
            return explain.start(a.label(i), a.shader(i), b.shader(j))
        if len(a.shaders) == 1:
            return explain.start(holder, a.shader(i), b.shader(j))
        findings = explain.start(a.label(i), a.shader(i), b.shader(j))
        return lambda: [finding.inside(holder) for finding in findings()]

    differing = [(i, j) for i, j in pairs if a.digests[i] != b.digests[j]]
    contents = compare_members(differing, start, budget, _PART)
    tally = Tally()
    for side, kind, letter, paired in (
        (a, Kind.REMOVED, "A", {i for i, _ in pairs}),
        (b, Kind.ADDED, "B", {j for _, j in pairs}),
    ):
        for label in (side.label(n) for n in range(len(side.shaders)) if n not in paired):
            row = Row(label, None) if side is a else Row(None, label)
            key = kind, Impact.CODE, _PART, "SHADER"
            tally.add(key, f"shaders only in {letter}", label, row, name=label)
    for i, j in moved(pairs):
        key, label = (Kind.PERMUTED, Impact.CODE, _PART, "SHADER"), a.label(i)
        lead = "shaders that only moved" if a.digests[i] == b.digests[j] else "shaders that moved"
        tally.add(key, lead, label, Row(label, label, i, j), name=label, clue=Clue.ORDER)
    return contents, tally.findings()


def _pair(a: _Pack, b: _Pack, same_layout: bool) -> list[Pair]:
    """Pairs by name where there is one, and otherwise by content, from equal down to alike."""
    partners: dict[int, int] = {}

    def pair_by(find: Callable[[list[int], list[int]], Sequence[Pair]]) -> None:
        taken = set(partners.values())
        left = [i for i in range(len(a.shaders)) if i not in partners]
        right = [j for j in range(len(b.shaders)) if j not in taken]
        if left and right:
            partners.update((left[i], right[j]) for i, j in find(left, right))

    def by_key(
        key: Callable[[_Pack, int], Hashable],
        match: Callable[[list[Hashable], list[Hashable]], list[Pair]] = pair_equal,
    ) -> None:
        def keys(side: _Pack, numbers: list[int]) -> list[Hashable]:
            return [key(side, number) or object() for number in numbers]

        pair_by(lambda left, right: match(keys(a, left), keys(b, right)))

    as_many = len(a.shaders) == len(b.shaders)
    by_key(lambda side, n: side.names[n])
    if as_many:
        by_key(lambda side, n: (n, side.digests[n]))
    else:
        by_key(lambda side, n: side.digests[n], align)
    # Of many equal shaders one may differ, and look like another that did. That is no move.
    is_in_place = as_many and all(i == j for i, j in partners.items())
    if is_in_place:
        by_key(lambda side, n: (code := side.code(n)) and (n, code))
    by_key(lambda side, n: side.digests[n])
    by_key(_Pack.code)
    if not (same_layout and is_in_place and all(i == j for i, j in partners.items())):
        pair_by(lambda left, right: _alike([*map(a.shader, left)], [*map(b.shader, right)]))
    # What has a name that the other side lacks, and is like nothing there, has no partner.
    if all(a.names) and all(b.names) and not as_many:
        return sorted(partners.items())
    by_key(lambda side, n: side.shader(n)[:1])
    return sorted(partners.items())


def _alike(a: Sequence[Bytes], b: Sequence[Bytes]) -> list[Pair]:
    """Pairs the shaders that share the most words which no other shader has."""
    size = _MAX_SAMPLED_BYTES // max(len(a), len(b))

    def owners(shaders: Sequence[Bytes]) -> dict[int, int | None]:
        found: dict[int, int | None] = {}
        for number, sample in enumerate(shader[:size] for shader in shaders):
            for word in {*_words(sample), *_words(sample[4:])}:
                found[word] = None if word in found else number
        return found

    in_b = owners(b)
    votes = Counter(
        (i, j)
        for word, i in owners(a).items()
        if i is not None and (j := in_b.get(word)) is not None
    )
    pairs: dict[int, int] = {}
    taken = set()
    for (i, j), count in votes.most_common():
        if count >= 4 and i not in pairs and j not in taken:
            pairs[i] = j
            taken.add(j)
    return [*pairs.items()]


def _words(data: bytes) -> Sequence[int]:
    return array("Q", data[: len(data) & ~7])


def _compare_gaps(a: _Pack, b: _Pack) -> list[Finding]:
    """We cannot tell what the bytes round the shaders mean, so any difference is `unknown`."""
    differing = list(_differing_gaps(a, b))
    findings = [
        compare_bytes(
            Window(a.data, *x),
            Window(b.data, *y),
            part=_PART,
            impact=Impact.UNKNOWN,
            reason="the bytes outside the shaders are in no known format",
            origins=(x.start, y.start),
        )
        for x, y in differing[:_MAX_GAPS_SHOWN]
    ]
    if more := len(differing) - len(findings):
        summary = f"{findings[-1].summary}; and likewise between {more:,} more of the shaders"
        findings[-1] = replace(findings[-1], count=1 + more, summary=summary)
    return findings


def _differing_gaps(a: _Pack, b: _Pack) -> Iterator[tuple[Span, Span]]:
    # Where the shaders are not as many, each gap that the other side lacks is set against nothing.
    count = max(len(a.gaps), len(b.gaps))
    old, new = (
        [*x.gaps, *[Span(len(x.data), len(x.data))] * (count - len(x.gaps))] for x in (a, b)
    )
    for x, y in zip(old, new, strict=True):
        if not equal(Window(a.data, *x), Window(b.data, *y)):
            yield x, y
