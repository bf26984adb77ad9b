import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.inputs.spec.document import BuildSpec, JobSpec
from app.inputs.spec.parse import SpecError, parse_json, parse_toml

BUILD = '[[builds]]\ncommand = "dxc a.hlsl"\n'
WAIVER = '[[policy.waivers]]\nreason = "known"\nlink = "https://example.com/1"\n'


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (
            BUILD + '[[builds]]\ncomand = "dxc"',
            "line 4: `builds[1].comand` is not a key: did you mean `command`?",
        ),
        ('[[build]]\ncommand = "dxc"', "line 1: `build` is not a key: did you mean `builds`?"),
        (BUILD + "runs = 4", "line 3: `builds[0].runs` is not a key: it belongs at the top"),
        ('fail_on = "code"\n' + BUILD, "line 1: `fail_on` is not a key: it belongs under `policy`"),
        ('[policy]\nfail-on = "code"\n' + BUILD, "did you mean `fail_on`?"),
        ('[policy]\nfail_on = "cod"\n' + BUILD, "did you mean `code`?"),
        ('[policy.outputs]\npbd = "never"\n' + BUILD, "line 2: `policy.outputs.pbd` must be"),
        ("runs = 1\n" + BUILD, "line 1: `runs` must be greater than or equal to 2"),
        ('flags = "-Zi"\n' + BUILD, "`flags` must be a list of words"),
        ('[builds]\ncommand = "dxc"', "each starts with [[builds]]"),
        ('[[builds]]\nname = "a"', "line 1: `builds[0]` is wrong: a build needs either"),
        ('[[builds]]\ncommand = ["dxc", 6]', "line 2: `builds[0].command` must be one string"),
        (BUILD + "against = { flag = [] }", "line 3: `builds[0].against.flag` is not a key"),
        (
            BUILD + WAIVER + '[[policy.waivers]]\nreason = "x"',
            "line 6: `policy.waivers[1].link` is",
        ),
        (BUILD + WAIVER + 'builds = ["a"]', "`policy.waivers[0].builds` must be a valid string"),
        ('[[builds]]\ncommand = "dxc shaders\\a.hlsl"', "'single quotes'"),
        ("[[builds]]\nname = tonemap", "line 2, column 8): text needs quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_typo_is_named_by_line_and_key_with_the_likely_fix(manifest, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        parse_toml(manifest)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"builds": [{"commands": "dxc"}]}', "did you mean `command`?"),
        (b'{"builds": [\n{"command": "dxc a\\x.hlsl"}]}', "line 2"),
        (b"[]", "a spec is an object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"builds": "\xff"}', "not valid JSON"),
    ],
)
def test_bad_json_is_refused_with_its_cause(data, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        parse_json(data)


def test_json_with_a_byte_order_mark_is_read():
    spec = parse_json('{"builds": [{"command": "dxc é.hlsl"}]}'.encode("utf-8-sig"))
    assert spec.builds[0].command == "dxc é.hlsl"


KEYS = st.sampled_from([*JobSpec.model_fields, *BuildSpec.model_fields, "waivers", "outputs", "x"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_document_with_an_unknown_key_is_refused_in_words(document):
    with pytest.raises(SpecError, match="`"):
        parse_json(json.dumps({**document, "colour": 1}).encode())
