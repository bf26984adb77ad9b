"""RDAT: the tables that describe a library's resources, functions and subobjects."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence

from bitcode.dxbc.entries import Entry, enumeration, flags, named
from bitcode.dxbc.parts import root_signature
from bitcode.dxbc.parts.headers import FEATURES, STAGES
from bitcode.dxbc.parts.pipeline import RESOURCE_KINDS
from bitcode.view import View
from bitcode.wording import decoded

_STRINGS, _INDEXES, _RAW = 1, 2, 5
_RESOURCES, _SUBOBJECTS = 3, 6
_NULL = 0xFFFFFFFF
# The leading words of each table's rows. Later versions add more, which are shown by position.
_TABLES = {
    _RESOURCES: ("RESOURCE", "class, kind, id, space, register, last register, name, usage"),
    4: (
        "FUNCTION",
        "mangled name, name, resources, calls, stage, payload size, attribute size, features, "
        "more features, allowed stages, min shader target, wave lanes and flags, shader info",
    ),
    _SUBOBJECTS: ("SUBOBJECT", "type, name"),
    7: ("NODE_ID", "name, index"),
}
# The four words after a subobject's name are a union.
_SUBOBJECT_TYPES = {
    0: ("StateObjectConfig", "allows"),
    1: ("GlobalRootSignature", "signature offset, signature size"),
    2: ("LocalRootSignature", "signature offset, signature size"),
    8: ("SubobjectToExportsAssociation", "subobject, exports"),
    9: ("RaytracingShaderConfig", "max payload size, max attribute size"),
    10: ("RaytracingPipelineConfig", "max recursion depth"),
    11: ("HitGroup", "geometry, any hit, closest hit, intersection"),
    12: ("RaytracingPipelineConfig1", "max recursion depth, skips"),
}
_SUBOBJECT_WORDS = 6
_TEXTS = {"name", "mangled name", "subobject", "any hit", "closest hit", "intersection"}
_ENUMS = {
    "class": enumeration("SRV, UAV, CBV, sampler"),
    "kind": RESOURCE_KINDS,
    "stage": STAGES,
    "geometry": enumeration("triangles, procedural"),
}
_FLAGS = {
    "usage": enumeration("GloballyCoherent, Counter, RasterizerOrdered, DynamicIndexing, Atomic64"),
    "features": FEATURES,
    "allowed stages": STAGES,
    "allows": enumeration("LocalDependenciesOnExternal, ExternalDependenciesOnLocal, Additions"),
    "skips": [*(f"bit{bit}" for bit in range(8)), "Triangles", "ProceduralPrimitives"],
}


def decode(view: View) -> Iterator[Entry]:
    return _RuntimeData(view).entries()


class _RuntimeData:
    """Tables of rows, and the pools of strings, index arrays and bytes that rows point into."""

    def __init__(self, view: View) -> None:
        self._version, count = view.words(2)
        self._tables: dict[int, View] = {}
        for offset in view.words(count):
            kind, size = view.words(2, offset)
            if kind in self._tables:
                raise view.malformed(f"has two sub-parts of type {kind}", offset)
            self._tables[kind] = view.inner(size)
        self._strings, self._indexes, self._raw = (
            self._tables.pop(kind, view.inner(0)) for kind in (_STRINGS, _INDEXES, _RAW)
        )
        self._resources: list[str] = []
        self._has_unknown_words = False

    def entries(self) -> Iterator[Entry]:
        yield Entry("RDAT_HEADER", "runtime data", {"version": hex(self._version)})
        for kind, table in self._tables.items():
            count, stride = table.words(2)
            yield Entry("TABLE", f"table {kind}", {"row size": stride})
            seen: Counter[str] = Counter()
            for number, row in enumerate(table.rows(count, stride)):
                words = [word for (word,) in struct.iter_unpack("<I", row + bytes(-stride % 4))]
                entries = self._row(kind, number, words)
                yield (entry := next(entries))
                yield from entries
                if kind == _RESOURCES:
                    name = entry.name.removeprefix("resource ")
                    self._resources.append(f"{name} (row {number})" if seen[name] else name)
                    seen[name] += 1
        if self._has_unknown_words:
            yield from self._pools()

    def _row(self, kind: int, number: int, words: Sequence[int]) -> Iterator[Entry]:
        record, columns = _TABLES.get(kind, ("TABLE_ROW", ""))
        names = enumeration(columns) if columns else []
        is_union = kind == _SUBOBJECTS and words[0] in _SUBOBJECT_TYPES
        if is_union:
            names += enumeration(_SUBOBJECT_TYPES[words[0]][1])
        known = dict(zip(names, words, strict=False))
        fields = {name: self._value(name, word) for name, word in known.items()}
        for at in range(len(names), len(words)):
            unused = is_union and at < _SUBOBJECT_WORDS
            self._has_unknown_words |= not unused
            if words[at] or not unused:
                fields[f"word {at}"] = words[at]
        noun = f"table {kind} row" if record == "TABLE_ROW" else record.lower().replace("_", " ")
        name = f"{noun} {fields.pop('name')}" if "name" in fields else f"{noun} #{number}"
        if "signature size" in known:
            del fields["signature offset"], fields["signature size"]
        yield Entry(record, name, fields)
        if "signature size" in known:
            self._raw.at = known["signature offset"]
            for entry in root_signature.decode(self._raw.inner(known["signature size"])):
                yield entry._replace(name=f"{name}, {entry.name}")

    def _value(self, field: str, word: int) -> object:
        if field in _ENUMS:
            return named(_ENUMS[field], word)
        if field in _FLAGS:
            return flags(_FLAGS[field], word)
        if field == "type" and word in _SUBOBJECT_TYPES:
            return _SUBOBJECT_TYPES[word][0]
        if word == _NULL:
            return None
        if field in _TEXTS:
            return self._strings.string(word) or '""'
        if field in ("resources", "calls", "exports"):
            items = self._indexes.words(self._indexes.word(4 * word))
            if field == "resources":
                return [named(self._resources, item) for item in items]
            return [*map(self._strings.string, items)]
        return word

    def _pools(self) -> Iterator[Entry]:
        """Every string, index and raw byte, since a word shown by position may point to any."""
        for text in self._strings.take(len(self._strings.data), 0).split(b"\0"):
            yield Entry("STRING", f'string "{decoded(text)}"', {})
        for record, pool in (("INDEX_ARRAYS", self._indexes), ("RAW_BYTES", self._raw)):
            for number, at in enumerate(range(0, len(pool.data), 32)):
                row = pool.take(min(32, len(pool.data) - at), at)
                name = f"{record.lower().replace('_', ' ')}, row {number}"
                yield Entry(record, name, {"bytes": row.hex(" ", -4)})
