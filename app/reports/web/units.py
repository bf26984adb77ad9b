"""Writes times and shares as people read them."""

import math
from datetime import UTC, datetime

_SPANS = (("day", 86_400), ("hour", 3600), ("minute", 60))
_MAX_SECONDS_AGO = 14 * 86_400


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if seconds > _MAX_SECONDS_AGO:
        return f"{time:%Y-%m-%d}"
    for name, span in _SPANS:
        if (count := int(seconds // span)) > 0:
            return f"{count} {name}{'s' * (count > 1)} ago"
    return "just now"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def percent(share: float) -> str:
    """Rounded down, so that one varying build in 100,000 does not read as 100%."""
    return f"{math.floor(round(share * 10_000, 6)) / 100:g}%"
