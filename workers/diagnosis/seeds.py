"""Searches for two heap seeds that give different outputs, and checks that each repeats its own."""

from dataclasses import replace

from workers.diagnosis.experiment import Experiment, Pair
from workers.model.conditions import Conditions

MAX_SEEDS = 64
REPEATS = 5
"""Of each seed. A build that tosses a coin passes for pinned once in a thousand times."""


def find_seeds(experiment: Experiment, base: Conditions) -> Pair | None:
    first = experiment.run(replace(base, seed=1))
    others = (experiment.run(replace(base, seed=seed)) for seed in range(2, MAX_SEEDS + 1))
    return next((Pair(first, other) for other in others if other.digest != first.digest), None)


def repeats(experiment: Experiment, pair: Pair) -> bool:
    return all(
        experiment.run(trial.conditions).digest == trial.digest
        for _ in range(REPEATS)
        for trial in pair
    )
