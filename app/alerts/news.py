"""What a job changed about the problems of its branch."""

from dataclasses import dataclass, field

from app.judging.problems import Cause
from app.store.tables.alerts import OpenProblem
from bitcode.comparison import Impact

CLEAN_JOBS_TO_CLEAR = 5


@dataclass(frozen=True, slots=True)
class Raised:
    """A cause whose problems are new or, if either of the other fields is set, worse."""

    cause: Cause
    impact_before: Impact | None = None
    builds_before: int | None = None

    @property
    def is_worse(self) -> bool:
        return bool(self.impact_before or self.builds_before)


@dataclass(slots=True)
class News:
    raised: list[Raised] = field(default_factory=list)
    cleared: list[OpenProblem] = field(default_factory=list)
    known: int = 0
    """How many problems showed again, no worse than before."""
