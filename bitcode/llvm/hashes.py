"""Tells which hashes a symbol's name holds, and what they are hashes of."""

from bitcode.hashed_names import HASH, without_hashes

_UNIT = "the id of the compilation unit, which -cuid=NAME sets"
_ORIGINS = {
    ".llvm.": "ThinLTO's hash of the module",
    ".__uniq.": "a hash of the source file's path",
    **dict.fromkeys((".static.", ".intern.", "__static__", "__intern__", "__hip_cuid_"), _UNIT),
    "17h": "rustc's hash of the crate and the item",
    "Cs": "rustc's hash of the crate",
}
"""By the text that comes before the hash."""


def hashes_in(name: str) -> list[tuple[str, str]]:
    """Each hash after what it is a hash of, which is empty if we do not know."""
    before, *rest = without_hashes(name).split(HASH)
    found, start = [], len(before)
    for number, after in enumerate(rest, 1):
        end = len(name) - len(after) if number == len(rest) else name.find(after, start + 1)
        origin = next((origin for lead, origin in _ORIGINS.items() if before.endswith(lead)), "")
        found.append((origin, name[start:end]))
        before, start = after, end + len(after)
    return found
