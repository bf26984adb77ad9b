"""The kinds of file that a build writes."""

from enum import StrEnum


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
