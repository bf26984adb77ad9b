"""Finds the hashes that compilers put into the names of symbols, sections and archive members."""

import re
from typing import NamedTuple

from bitcode.comparison import Clue

HASH = "<hash>"

# Left for `re` to compile on first use, since most comparisons have no use for them.
_HASHES = (
    # ThinLTO's promoted locals, and -funique-internal-linkage-names.
    r"(?<=\.llvm\.)\d+|(?<=\.__uniq\.)\d+"
    # MSVC's anonymous namespaces, and OpenMP's kernels.
    r"|(?<=\?A0x)[0-9A-Fa-f]{1,8}(?=@)|(?<=__omp_offloading_)[0-9a-f]+_[0-9a-f]+(?=_)"
    # Rust's codegen units in an incremental build.
    r"|(?<![0-9a-z])[0-9a-z]{16,25}(?=(?:\.\w+)?\.rcgu\.)"
    # Rust's legacy mangling and file names. HIP's unit id drops leading zeros.
    r"|(?<=17h)[0-9a-f]{16}(?=E)|(?<![0-9A-Za-z])[0-9a-f]{12,}+(?![0-9A-Za-z])"
)
# Rust's v0 mangling: a crate's id, and back references, which shift when an id's length does.
_RUST_V0 = r"(?<=Cs)[0-9A-Za-z]{8,12}(?=_)|(?<=B)[0-9A-Za-z]{1,3}(?=_)"
# gcc ends the names of these sections with its random seed.
_GCC_LTO = ".gnu.lto_"


class HashOrigin(NamedTuple):
    """What a hash is made from."""

    words: str
    clue: Clue | None = None


_UNIT = HashOrigin("the id of the compilation unit, which -cuid=NAME sets", Clue.UNIT_ID)
_PATH = HashOrigin("a hash of the source file's path", Clue.PATH)
_SEED = HashOrigin("gcc's random seed, which -frandom-seed=NAME sets", Clue.SEED)
# By the text that comes before the hash.
_ORIGINS = {
    ".llvm.": HashOrigin("ThinLTO's hash of the module"),
    **dict.fromkeys((".__uniq.", "?A0x"), _PATH),
    **dict.fromkeys((".static.", ".intern.", "__static__", "__intern__", "__hip_cuid_"), _UNIT),
    "__omp_offloading_": HashOrigin("the source file's device and inode number", Clue.INODE),
    "17h": HashOrigin("rustc's hash of the crate and the item"),
    "Cs": HashOrigin("rustc's hash of the crate"),
}


def without_hashes(name: str) -> str:
    """The name with `<hash>` for each hash in it. Equal results only suggest a pair."""
    if re.search(r"(?:^|\.)_?_R[A-Z]", name):
        name = re.sub(_RUST_V0, HASH, name)
    if name.startswith(_GCC_LTO):
        return re.sub(r"(?<=\.)[0-9a-f]+$", HASH, name)
    return re.sub(_HASHES, HASH, name)


def hashes_in(name: str) -> list[tuple[HashOrigin | None, str]]:
    """Each hash in the name, after what it is made from if we know."""
    before, *rest = without_hashes(name).split(HASH)
    found, start = [], len(before)
    for number, after in enumerate(rest, 1):
        end = len(name) - len(after) if number == len(rest) else name.find(after, start + 1)
        origin = next((origin for lead, origin in _ORIGINS.items() if before.endswith(lead)), None)
        found.append(
            (_SEED if name.startswith(_GCC_LTO) and not after else origin, name[start:end])
        )
        before, start = after, end + len(after)
    return found


def changed_hashes(old: str, new: str) -> list[tuple[HashOrigin | None, str, str]]:
    """The hashes in which two names differ, each after what it is made from."""
    pairs = zip(hashes_in(old), hashes_in(new), strict=False)
    return [(origin, ours, theirs) for (origin, ours), (_, theirs) in pairs if ours != theirs]
