"""Decodes the note in which an AMDGPU code object describes its kernels to the runtime."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

MAX_BYTES = 4 << 20
MAX_FIELDS = 300_000
MAX_DEPTH = 6

_OWNER, _METADATA = b"AMDGPU\0", 32


def kernel_metadata(notes: bytes) -> dict[str, dict[str, object]] | None:
    """Each kernel's fields by its name, and the others under an empty name. None if unreadable."""
    import msgpack  # type: ignore[import-untyped]

    with suppress(ValueError, TypeError, struct.error, msgpack.UnpackException):
        document = msgpack.unpackb(_metadata_note(notes))
        kernels = dict(document).get("amdhsa.kernels", [])
        if next(islice(_flat(document), MAX_FIELDS, None), None):
            return None
        found = {str(dict(kernel).get(".name")): dict(_flat(kernel)) for kernel in kernels}
        return found | {"": dict(_flat(document | {"amdhsa.kernels": " ".join(found)}))}
    return None


def has_metadata(notes: bytes) -> bool:
    return len(notes) <= MAX_BYTES and _OWNER in notes[:4096]


def _metadata_note(notes: bytes) -> bytes:
    at = 0
    while True:
        owner_size, size, kind = struct.unpack_from("<III", notes, at)
        start = at + 12 + owner_size + -owner_size % 4
        if kind == _METADATA and notes[at + 12 : at + 12 + owner_size] == _OWNER:
            return notes[start : start + size]
        at = start + size + -size % 4


def _flat(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Such as `args[0].size` and 8."""
    if depth > MAX_DEPTH:
        raise ValueError("the metadata is nested too deeply")
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(inner, f"{path}{key!s:.48}", depth + 1)
    elif isinstance(value, list):
        for number, inner in enumerate(value):
            yield from _flat(inner, f"{path}[{number}]", depth + 1)
    else:
        yield path.lstrip("."), value
