"""Matches a comparison against the symptoms of compiler faults that are already reported."""

import re
import tomllib
from functools import cache
from pathlib import Path

from bitcode.comparison import Comparison, Finding, Impact
from workers.model.results import KnownFault

_Sign = dict[str, str]


def resembles(comparison: Comparison) -> tuple[KnownFault, ...]:
    """The faults whose symptom the comparison shows. A resemblance is a lead, not a proof."""
    findings = [f for f in comparison.findings if f.impact is not Impact.ENCODING]
    if not findings:
        return ()
    return tuple(
        fault
        for fault, needs, never in _symptoms()
        if all(any(_shows(finding, sign) for finding in findings) for sign in needs)
        and not any(_shows(finding, sign) for finding in findings for sign in never)
    )


def _shows(finding: Finding, sign: _Sign) -> bool:
    for field, pattern in sign.items():
        value = getattr(finding, field)
        texts = value if isinstance(value, tuple) else (value,)
        if not any(re.search(pattern, text) for text in texts):
            return False
    return True


@cache
def _symptoms() -> list[tuple[KnownFault, list[_Sign], list[_Sign]]]:
    table = tomllib.loads(Path(__file__).with_name("known.toml").read_text("utf-8"))
    return [
        (KnownFault(name, f["title"], f["url"], f["fixed_in"], f["remedy"]), f["needs"], f["never"])
        for name, f in table.items()
    ]
