"""Searches for two heap seeds that give different outputs, and checks that each repeats its own."""

from dataclasses import replace

from workers.audit.conditions import Conditions
from workers.diagnosis.lab import Lab, Pair

MOST_SEEDS = 64
REPEATS = 5
"""Of each seed. A build that tosses a coin passes for pinned once in a thousand times."""


def find_seeds(lab: Lab, base: Conditions) -> Pair | None:
    first = lab.run(replace(base, seed=1))
    others = (lab.run(replace(base, seed=seed)) for seed in range(2, MOST_SEEDS + 1))
    return next((Pair(first, other) for other in others if other.digest != first.digest), None)


def repeats(lab: Lab, pair: Pair) -> bool:
    return all(
        lab.run(trial.conditions).digest == trial.digest for _ in range(REPEATS) for trial in pair
    )
