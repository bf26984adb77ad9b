"""The search's statistics, on candidates whose rates are known. No compiler runs."""

import random
import threading
from concurrent.futures import Future
from types import SimpleNamespace

from workers.reduce.candidate import CandidateBuild
from workers.reduce.languages.edits import Cuts
from workers.reduce.oracle import Observation
from workers.reduce.search import QUICK, THOROUGH, Search
from workers.stop import Stop


class Coins:
    """Stands for the pool and the oracle. A run gives a new output with a chance by the text."""

    size = 2

    def __init__(self, chance, seed):
        self.experiment = SimpleNamespace(alarm=Stop(threading.Event()))
        self._chance, self._draw = chance, random.Random(seed).random

    def submit(self, work):
        (future := Future()).set_result(work(None))
        return future

    def observe(self, runner, candidate, most, *, more=0, more_from=0, abandoned=None):
        seen = Observation(["usual"])
        while len(seen.digests) < most:
            odd = self._draw() < self._chance(candidate.text("f"))
            seen.digests.append(str(len(seen.digests)) if odd else "usual")
            if odd and not seen.shown_at:
                seen.shown_at = len(seen.digests)
                most = seen.shown_at + more * (seen.shown_at >= more_from)
        return seen


def letters(candidate):
    text = candidate.text("f")
    return Cuts(len(text), lambda c: candidate.with_texts({"f": text[: c.start] + text[c.stop :]}))


def reduced(text, chance, seed):
    coins = Coins(chance, seed)
    original = CandidateBuild({"f": text.encode()}, (), ".", {}, "/src")
    search = Search(coins, coins, original, chance(text), lambda search: None)
    for miss in (QUICK, QUICK, THOROUGH, THOROUGH):
        search.miss = miss
        search.shrink(letters)
        search.settle()
    return search


def test_a_rare_fault_gets_more_runs_and_is_reduced_as_far():
    text = "." * 40 + "x" + "." * 40 + "y"
    often, seldom = (
        [reduced(text, lambda t, p=p: p * ("x" in t and "y" in t), seed) for seed in range(10)]
        for p in (0.9, 0.1)
    )
    assert sum(search.best.text("f") == "xy" for search in often + seldom) >= 19
    assert sum(search.runs for search in seldom) > 3 * sum(search.runs for search in often)


def test_an_input_that_seldom_shows_the_fault_is_passed_over_for_one_that_often_does():
    def chance(text):
        return ("x" in text) * (0.9 if "y" in text else 0.02)

    results = [reduced("....x....y....", chance, seed).best.text("f") for seed in range(40)]
    assert results.count("xy") >= 38
