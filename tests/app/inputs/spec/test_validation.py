"""However many mistakes a spec has, only a few errors are ever made."""

import pytest

from app.inputs.spec.document import JobSpec
from app.inputs.spec.parse import SpecError, validate

BUILD = {"command": "dxc a.hlsl"}
WRONG = [None] * 5000
UNKNOWN = {f"key {number}": None for number in range(5000)}


def error_count(document):
    with pytest.raises(SpecError) as raised:
        validate(document)
    return raised.value.__cause__.error_count()


@pytest.mark.parametrize("wrong", [WRONG, UNKNOWN], ids=["list", "table"])
def test_every_key_of_a_job(wrong):
    for key in JobSpec.model_fields:
        assert error_count({"builds": [BUILD], key: wrong}) < 30, key


@pytest.mark.parametrize(
    "keys",
    [
        UNKNOWN,
        {"flags": ["-Zi"] * 5000 + WRONG},
        {"builds": [BUILD | UNKNOWN]},
        {"builds": [{"command": WRONG}]},
        {"builds": [{"steps": [WRONG] * 32}]},
        {"builds": [BUILD | {"against": {"flags": WRONG}}]},
        {"policy": {"outputs": UNKNOWN}},
        {"policy": {"waivers": [UNKNOWN] * 1000}},
    ],
    ids=range(8),
)
def test_what_lies_deeper(keys):
    assert error_count({"builds": [BUILD]} | keys) < 30


def test_a_sound_spec_reads_as_pydantic_would_read_it():
    document = JobSpec(builds=[BUILD], runs=3).model_dump(mode="json")
    assert validate(document) == JobSpec.model_validate(document)
    assert validate({"builds": [BUILD]}).model_fields_set == {"builds"}
