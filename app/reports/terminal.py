"""Keeps users' text from acting on a terminal."""

import re

# C0 and C1 controls, the marks that reorder or break lines, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spells out every character that a terminal would obey, as `\\x1b`."""
    if keep_lines:
        return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
