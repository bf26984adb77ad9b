"""A compiler's fault that somebody has already reported."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class KnownFault:
    id: str
    title: str
    url: str
    fixed_in: str
    """A release known to be free of it; empty while there is none."""
    remedy: str
    tentative: bool = False
    """Only a weak sign of it was seen, so reports say that the difference "may be" this fault."""
