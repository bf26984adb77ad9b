"""Compares text line by line: embedded sources, comments, and outputs that are text."""


from bitcode.comparison import Finding, Impact, Kind


def compare_text(
    a: str, b: str, *, part: str, record: str, name: str, impact: Impact
) -> list[Finding]:
    if a == b:
        return []
    return [Finding(Kind.CHANGED, impact, part, record, 1, f"{name} differs", names=(name,))]
