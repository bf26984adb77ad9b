"""Finds the hashes that compilers put into the names of symbols, sections and archive members."""

import re

HASH = "<hash>"

# Left for `re` to compile on first use, since most comparisons have no use for them.
_HASHES = (
    # ThinLTO's promoted locals, and -funique-internal-linkage-names.
    r"(?<=\.llvm\.)\d+|(?<=\.__uniq\.)\d+"
    # Rust's codegen units in an incremental build.
    r"|(?<![0-9a-z])[0-9a-z]{16,25}(?=(?:\.\w+)?\.rcgu\.)"
    # Rust's legacy mangling and file names, and HIP's unit id, which drops leading zeros.
    r"|(?<=17h)[0-9a-f]{16}(?=E)|(?<![0-9A-Za-z])[0-9a-f]{12,}+(?![0-9A-Za-z])"
)
# Rust's v0 mangling: a crate's id, and back references, which shift when an id's length does.
_RUST_V0 = r"(?<=Cs)[0-9A-Za-z]{8,12}(?=_)|(?<=B)[0-9A-Za-z]{1,3}(?=_)"


def without_hashes(name: str) -> str:
    """The name with `<hash>` for each hash in it. Equal results only suggest a pair."""
    if re.search(r"(?:^|\.)_?_R[A-Z]", name):
        name = re.sub(_RUST_V0, HASH, name)
    return re.sub(_HASHES, HASH, name)
