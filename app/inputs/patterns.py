"""Matches relative paths against the patterns of `--include` and `--exclude`."""

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase


class PathPatterns:
    """A pattern names a file or a folder above it. One with no slash matches at any depth."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [posixpath.normpath(pattern.replace("\\", "/")) for pattern in patterns]

    def match(self, path: str) -> bool:
        parts = path.split("/")
        return any(
            fnmatchcase("/".join(parts[: at + 1]), pattern)
            or ("/" not in pattern and fnmatchcase(part, pattern))
            for pattern in self._patterns
            for at, part in enumerate(parts)
        )
