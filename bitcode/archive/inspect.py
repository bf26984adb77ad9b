"""Lists what an archive holds."""

from bitcode.archive.reader import read_archive
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget
from bitcode.inspection import Inspection, LintFacts, Section


def inspect_archive(data: bytes, path: str, *, records: bool = False) -> Inspection:
    """Each member is a section, whose records are the symbols that the index finds in it."""
    archive = read_archive(data, Budget(MAX_INSPECTION_SECONDS))
    symbols: list[list[str]] = [[] for _ in archive.members]
    for name, position in archive.indexes[0].symbols if archive.indexes else ():
        symbols[position].append(name)
    sections = tuple(
        Section(
            member.name,
            len(member.data),
            (("SYMBOL", len(names)),) if names else (),
            records=tuple(names) if records else (),
        )
        for member, names in zip(archive.members, symbols, strict=True)
    )
    return Inspection(path, "archive", sum(map(len, symbols)), sections, LintFacts(path))
