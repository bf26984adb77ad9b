"""Lays out the share of reproducible builds, job by job. Places are percentages of the plot."""

from collections.abc import Iterable
from dataclasses import dataclass

from app.model.report import Summary
from app.reports.job_phrases import troubled
from workers.model.results import ToolchainId, Verdict

_FLOORS = (0.998, 0.99, 0.98, 0.9, 0.8, 0.5, 0.0)
"""Where the axis may start. A handful of shaders in thousands must still make a visible dip."""


@dataclass(frozen=True, slots=True)
class Change:
    before: ToolchainId
    after: ToolchainId


@dataclass(frozen=True, slots=True)
class Point:
    job: Summary
    share: float
    x: float
    y: float
    changes: list[Change]


@dataclass(frozen=True, slots=True)
class Chart:
    points: list[Point]
    ticks: list[tuple[float, int]]
    """A share, and its place."""


def compared(job: Summary) -> int:
    """How many of a job's builds compiled, and so are either reproducible or not."""
    return job.finished - troubled(job)


def draw(jobs: Iterable[Summary]) -> Chart | None:
    """`jobs` come oldest first. None if none of them compared anything."""
    shares = [
        (job, 1 - job.counts.get(Verdict.NONDETERMINISTIC, 0) / compared(job))
        for job in jobs
        if compared(job)
    ]
    if not shares:
        return None
    lowest = min(share for _, share in shares)
    floor = 0.9 if lowest == 1 else next(each for each in _FLOORS if each <= lowest)
    known: dict[str, list[ToolchainId]] = {}
    points = [
        Point(
            job,
            share,
            x=round(100 * (place + 0.5) / len(shares), 2),
            y=round(100 * (1 - share) / (1 - floor), 2),
            changes=_changes(known, job.toolchains),
        )
        for place, (job, share) in enumerate(shares)
    ]
    return Chart(points, [(1.0, 0), ((1 + floor) / 2, 50), (floor, 100)])


def _changes(known: dict[str, list[ToolchainId]], used: list[ToolchainId]) -> list[Change]:
    """Brings `known` up to date. A job's workers may hold several toolchains under one name."""
    changes = [
        Change(known[each.name][0], each)
        for each in used
        if each.name in known and all(each.digest != old.digest for old in known[each.name])
    ]
    known.update({each.name: [t for t in used if t.name == each.name] for each in used})
    return changes
