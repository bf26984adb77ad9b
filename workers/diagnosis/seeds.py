"""Searches for two heap seeds that give different outputs, and checks that each repeats its own."""

from dataclasses import replace

from workers.diagnosis.experiment import Experiment, TrialPair
from workers.model.conditions import Conditions

MAX_SEEDS = 64
REPEATS = 5
"""How often each seed must repeat its output. Chance alone passes that once in 1,000 times."""


def find_seeds(experiment: Experiment, base: Conditions) -> TrialPair | None:
    first = experiment.run(replace(base, seed=1))
    others = (experiment.run(replace(base, seed=seed)) for seed in range(2, MAX_SEEDS + 1))
    return next((TrialPair(first, other) for other in others if other.digest != first.digest), None)


def repeats(experiment: Experiment, pair: TrialPair) -> bool:
    return all(
        experiment.run(trial.conditions).digest == trial.digest
        for _ in range(REPEATS)
        for trial in pair
    )
