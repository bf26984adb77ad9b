"""Quotes the source lines that findings point at."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from bitcode.comparison import Location
from workers.commands.paths import moved, under_root
from workers.model.request import SOURCE_ROOT
from workers.model.results import RunComparison

_LARGEST_FILE = 16 << 20
_LONGEST_LINE = 300


def with_source_lines(
    comparison: RunComparison, sources: Path, directory: str, root: str = SOURCE_ROOT
) -> RunComparison:
    """Adds the line of source to each location of the findings.

    A name from an artifact is only ever looked up in a listing of the job's own sources.
    """

    @cache
    def listing(folder: Path) -> dict[str, os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries}

    @cache
    def lines(name: str) -> list[bytes]:
        *folders, last = (under_root(moved(name, root, SOURCE_ROOT), directory) or "").split("/")
        here = sources
        for folder in folders:
            entry = listing(here).get(folder)
            if not entry or not entry.is_dir(follow_symlinks=False):
                return []
            here = Path(entry)
        entry = listing(here).get(last)
        if entry and entry.is_file(follow_symlinks=False) and entry.stat().st_size <= _LARGEST_FILE:
            return Path(entry).read_bytes().splitlines()
        return []

    def quoted(location: Location) -> Location:
        if location.text is not None or not 1 <= location.line <= len(lines(location.file)):
            return location
        text = lines(location.file)[location.line - 1].decode("utf-8-sig", "replace")
        return replace(location, text=text.replace("\0", "").rstrip()[:_LONGEST_LINE])

    findings = (replace(f, locations=(*map(quoted, f.locations),)) for f in comparison.findings)
    return replace(comparison, findings=tuple(findings))
