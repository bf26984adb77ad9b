"""A problem keeps the id that the last release gave it, since waivers and history name it."""

import tomllib

import pytest

import bitcode
from tests.released.surface import check_pairs, frozen
from tests.support.tools import PAIRS
from workers.audit.problem import fingerprint

FAULTS = PAIRS.with_name("faults")
CASES = tomllib.loads((FAULTS / "cases.toml").read_text())
IDS = {PAIRS: frozen("0.2.0/problems.json"), FAULTS: frozen("0.2.0/faults.json")}
WHY = {"reason": "Known", "link": "https://bugs.example.com/1"}


def names_in(ids):
    """Each pair was also audited as a build with a side B, whose name has a comma."""
    return [name for name in ids if "," not in name]


@pytest.mark.parametrize("name", names_in(IDS[FAULTS]))
def test_a_pair_has_its_right_impact_and_keeps_its_released_id(name):
    found = bitcode.compare(*(path.read_bytes() for path in sorted((FAULTS / name).iterdir())))
    assert found.impact == CASES[name]["impact"]
    assert fingerprint(found) == IDS[FAULTS][name]


@pytest.mark.parametrize("pairs", IDS, ids=lambda folder: folder.name)
def test_each_released_id_still_waives_its_difference(pairs, tmp_path):
    ids = IDS[pairs]
    waivers = [{"builds": name, "problem": problem, **WHY} for name, problem in ids.items()]
    builds = check_pairs(tmp_path, names_in(ids), waivers, pairs=pairs)
    assert {b["name"]: b["waiver"] and b["waiver"]["problem"] for b in builds} == ids
