"""RDAT: the tables that describe a library's resources, functions and subobjects."""

import struct
from collections.abc import Iterator

from bitcode.dxbc.entries import Entry, named
from bitcode.dxbc.parts.headers import STAGES
from bitcode.dxbc.parts.pipeline import RESOURCE_KINDS
from bitcode.dxbc.view import View
from bitcode.wording import decoded

_STRINGS, _INDEXES, _RAW = 1, 2, 5
_NULL = 0xFFFFFFFF
# The leading words of each table's rows. Later versions add more, which are shown by position.
_TABLES = {
    3: ("RESOURCE", "class,kind,id,space,register,last register,name,flags"),
    4: (
        "FUNCTION",
        "mangled name,name,resources,calls,stage,payload size,attribute size,features,"
        "more features,allowed stages,min shader target",
    ),
    6: ("SUBOBJECT", "type,name"),
    7: ("NODE_ID", "name,index"),
}
_ENUMS = {"class": ("SRV", "UAV", "CBV", "sampler"), "kind": RESOURCE_KINDS, "stage": STAGES}


def decode(view: View) -> Iterator[Entry]:
    version, count = view.words(2)
    yield Entry("RDAT_HEADER", "runtime data", {"version": hex(version)})
    pieces: dict[int, View] = {}
    for offset in view.words(count):
        kind, size = view.words(2, offset)
        if kind in pieces:
            raise view.malformed(f"has two sub-parts of type {kind}", offset)
        pieces[kind] = view.inner(size)
    strings, indexes, raw = (pieces.pop(k, view.inner(0)) for k in (_STRINGS, _INDEXES, _RAW))
    for kind, table in pieces.items():
        yield from _rows(kind, table, strings, indexes)
    # Words that we show by position may point into these three, so each is reported whole.
    for text in strings.take(len(strings.data), 0).split(b"\0"):
        yield Entry("STRING", f'string "{decoded(text)}"', {})
    for record, piece in (("INDEX_ARRAYS", indexes), ("RAW_BYTES", raw)):
        for number, at in enumerate(range(0, len(piece.data), 32)):
            row = piece.take(min(32, len(piece.data) - at), at)
            name = f"{record.lower().replace('_', ' ')}, row {number}"
            yield Entry(record, name, {"bytes": row.hex(" ", -4)})


def _rows(kind: int, table: View, strings: View, indexes: View) -> Iterator[Entry]:
    record, columns = _TABLES.get(kind, ("TABLE_ROW", ""))
    names = columns.split(",") if columns else []
    count, stride = table.words(2)
    noun = f"table {kind} row" if record == "TABLE_ROW" else record.lower().replace("_", " ")
    yield Entry("TABLE", f"table {kind}", {"row size": stride})
    for number, row in enumerate(table.rows(count, stride)):
        words = [word for (word,) in struct.iter_unpack("<I", row + bytes(-stride % 4))]
        fields = {
            name: _value(name, word, strings, indexes)
            for name, word in zip(names, words, strict=False)
        }
        fields |= {f"word {i}": words[i] for i in range(len(names), len(words))}
        name = f"{noun} {fields.pop('name')}" if "name" in fields else f"{noun} #{number}"
        yield Entry(record, name, fields)


def _value(field: str, word: int, strings: View, indexes: View) -> object:
    if field in _ENUMS:
        return named(_ENUMS[field], word)
    if word == _NULL:
        return None
    if field.endswith("name"):
        return strings.string(word)
    if field in ("resources", "calls"):
        items = indexes.words(indexes.word(4 * word))
        return [*map(strings.string, items)] if field == "calls" else [*items]
    return word
