import pytest

from app.inputs.spec.expand import expand
from app.inputs.spec.names import NameParts
from app.inputs.spec.parse import validate
from app.policy import Waiver
from bitcode.comparison import Impact

SHARED = [f"FFX_SHARED_SETTING_NUMBER_{n}=1" for n in range(8)]


def names(*choices):
    defines = " ".join(f"-D{define}" for define in [*SHARED, *choices])
    builds = expand(validate({"builds": [{"command": f"dxc -T cs_6_2 pass.hlsl {defines}"}]}))
    return [build.name for build in builds]


def test_a_name_that_is_cut_keeps_the_defines_that_tell_it_from_others():
    found = names("HDR={0,1}", "LAST_AND_SHARED=1", "SHARPEN={0,1}")
    assert [name.partition("... ")[0].split()[-2:] for name in found] == [
        [f"HDR={hdr}", f"SHARPEN={sharpen}"] for hdr in "01" for sharpen in "01"
    ]
    assert found[0].startswith(f"pass.hlsl (cs_6_2 {SHARED[0]} ")


def test_many_long_defines_keep_their_ends_and_fit_a_spec():
    found = names(*(f"FFX_FSR2_OPTION_WITH_A_VERY_LONG_NAME_NUMBER_{n}={{0,1}}" for n in range(8)))
    assert len({name.partition("... ")[0] for name in found}) == 256
    assert max(map(len, found)) <= 500


@pytest.mark.parametrize("value", [0, 1])
def test_a_waiver_for_a_name_as_it_was_first_cut_still_covers_that_build_alone(value):
    former = NameParts("pass.hlsl", ["cs_6_2", *SHARED, f"HDR={value}"]).text
    assert "HDR" not in former
    waiver = Waiver(builds=former, reason="known", link="https://example.com")
    accepted = [waiver.accepts(name, "any", Impact.DEBUG) for name in names("HDR={0,1}")]
    assert accepted == [not value, bool(value)]
