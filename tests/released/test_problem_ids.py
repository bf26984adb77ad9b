"""A difference that we now explain better is still waived by the id that the release gave it."""

import tomllib
from datetime import date

import pytest

import bitcode
from app.policy import Policy
from tests.released.surface import check_pairs, frozen
from tests.support.reports import differing
from tests.support.tools import PAIRS
from workers.audit.problem import fingerprint, former_fingerprints

FAULTS = PAIRS.with_name("faults")
CASES = tomllib.loads((FAULTS / "cases.toml").read_text())
WHY = {"reason": "Known", "link": "https://bugs.example.com/1"}


@pytest.mark.parametrize("name", CASES)
def test_a_pair_has_its_right_impact_and_keeps_its_released_id(name):
    found = bitcode.compare(*(path.read_bytes() for path in sorted((FAULTS / name).iterdir())))
    assert found.impact == CASES[name]["impact"]
    assert [fingerprint(found), *former_fingerprints(found)][-1] == frozen("faults.json")[name]


@pytest.mark.slow
def test_each_former_id_waives_its_build(tmp_path):
    ids = frozen("faults.json")
    waivers = [{"builds": name, "problem": problem, **WHY} for name, problem in ids.items()]
    builds = check_pairs(tmp_path, CASES, waivers, pairs=FAULTS)
    assert {b["name"]: b["waiver"] and b["waiver"]["problem"] for b in builds} == ids


@pytest.mark.parametrize(
    ("waiver", "passed"),
    [
        ({"problem": "n1-debug-7532cbe946"}, True),
        ({"problem": "n1-debug-7532cbe946", "impact": "debug"}, True),
        ({"problem": "n1-debug-7532cbe946", "impact": "encoding"}, False),
        ({"problem": "n1-debug-0000000000"}, False),
        ({"impact": "debug"}, False),
    ],
)
def test_a_former_id_covers_what_it_did_and_no_more(waiver, passed):
    result = differing("k.hip", "dxil-constant-changed", former_problems=["n1-debug-7532cbe946"])
    policy = Policy.model_validate({"waivers": [waiver | WHY]})
    assert policy.judge(result, date(2027, 1, 1)).passed is passed
