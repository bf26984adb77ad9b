"""Finds the hashes that compilers put into the names of symbols, sections and archive members."""

import re

HASH = "<hash>"

_HASHES = re.compile(
    # ThinLTO's promoted locals, and -funique-internal-linkage-names.
    r"(?<=\.llvm\.)\d+|(?<=\.__uniq\.)\d+"
    # Rust's codegen units in an incremental build.
    r"|(?<![0-9a-z])[0-9a-z]{16,25}(?=(?:\.\w+)?\.rcgu\.)"
    # Rust's legacy mangling and file names, and HIP's unit id, which drops leading zeros.
    r"|(?<=17h)[0-9a-f]{16}(?=E)|(?<![0-9A-Za-z])[0-9a-f]{12,}+(?![0-9A-Za-z])"
)
# Rust's v0 mangling: a crate's id, and back references, which shift when an id's length does.
_RUST_V0 = re.compile(r"(?<=Cs)[0-9A-Za-z]{8,12}(?=_)|(?<=B)[0-9A-Za-z]{1,3}(?=_)")


def without_hashes(name: str) -> str:
    """The name with `<hash>` for each hash in it. Equal results only suggest a pair."""
    if re.search(r"(?:^|\.)_?_R[A-Z]", name):
        name = _RUST_V0.sub(HASH, name)
    return _HASHES.sub(HASH, name)
