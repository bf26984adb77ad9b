"""The kinds of file that a build writes."""

from collections.abc import Iterable
from enum import StrEnum

PRECOMPILED_HEADER = b"CPCH"
"""How those of clang begin. They hold the date of each file that went into them."""


class Role(StrEnum):
    """What an output is for, whichever flag named it."""

    OBJECT = "object"
    PDB = "pdb"
    HEADER = "header"
    LISTING = "listing"
    REFLECTION = "reflection"
    ROOT_SIGNATURE = "root-signature"
    HASH = "hash"
    OTHER = "other"
    """Any other file that a run wrote, whether or not a flag named it."""


def main_output(paths: Iterable[str]) -> str:
    """Picks the file that names a recorded command: if it can, one in the root and no depfile."""
    return min(paths, key=lambda path: (path[0] == "/", path.endswith(".d"), path), default="")
