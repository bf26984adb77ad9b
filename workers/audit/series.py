"""Decides, run by run, whether one side of a build needs another."""

from collections.abc import Generator
from dataclasses import dataclass, field

from workers.audit.recipe import Recipe
from workers.audit.runner import Attempt, RunRequest
from workers.model.conditions import Conditions
from workers.model.results import RunStatus

TRIES = 2
"""How often in a row a limit may stop a run."""
CHASE = 16
"""Runs that may be added to get hold of two outputs, once it is known that they exist."""


@dataclass
class Series:
    recipe: Recipe
    alternate: Conditions
    """For every second run."""
    runs: int
    up_to: int = 0
    witnessed: bool = False
    """Another job has shown that it differs."""
    needs_files: bool = False
    """Its outputs are wanted, so one run is made even if earlier runs are enough."""
    attempts: list[Attempt] = field(default_factory=list)
    """Those that count. The ones from an earlier audit have no files."""
    stopped: list[Attempt] = field(default_factory=list)

    def complete(self) -> Generator[RunRequest, Attempt, None]:
        """Asks for runs until there are enough."""
        chased = stops = 0
        while stops < TRIES:
            if len(self.attempts) >= self.runs and not self._unsettled():
                if chased == CHASE or not self._lacks_files():
                    return
                chased += 1
            conditions = self.alternate if len(self.attempts) % 2 else Conditions()
            # Two runs within one second would agree on the time, and so hide that it is used.
            not_before = self.attempts[0].next_second if self.attempts else 0
            attempt = yield RunRequest(self.recipe, conditions, not_before=not_before)
            if attempt.run.status is RunStatus.STOPPED:
                self.stopped.append(attempt)
                stops += 1
            else:
                self.attempts.append(attempt)
                stops = 0

    @property
    def differs(self) -> bool:
        """A failed run has no digest, and so differs from one that compiled."""
        return self.witnessed or len({attempt.run.digest for attempt in self.attempts}) > 1

    @property
    def digests(self) -> list[str]:
        return [attempt.run.digest for attempt in self.attempts if attempt.run.digest]

    @property
    def in_hand(self) -> dict[str | None, Attempt]:
        """For each output whose files we have, a run that gave it."""
        return {attempt.run.digest: attempt for attempt in self.attempts if attempt.files}

    def _unsettled(self) -> bool:
        return len(self.attempts) < self.up_to and bool(self.digests) and not self.differs

    def _lacks_files(self) -> bool:
        all_compiled = len(self.digests) == len(self.attempts)
        return all_compiled and len(self.in_hand) < (2 if self.differs else self.needs_files)
