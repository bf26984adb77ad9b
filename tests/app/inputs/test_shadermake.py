import pytest

from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError

CONFIG = """
// Full-screen passes
blit.hlsl -T ps -E {a,b} -D ARRAY={0,1}
#ifdef RAYS
    #if 0
        never.hlsl -T cs
    #else
        "ray tracing/trace.hlsl"\t-T lib -m 6_8 -O0 -o rays --define=N={4}  // the newest
    #endif
#else
    fallback.hlsl --profile cs {-DA -DB,} --compilerOptionsDXIL "-Zpr -Gis"
#endif
"""


def test_braces_multiply_and_blocks_follow_the_defines(load):
    assert [build.name for build in load({"Shaders.cfg": CONFIG}).builds] == [
        *(f"blit.hlsl (ps_6_5 {entry} ARRAY={n})" for entry in "ab" for n in "01"),
        "fallback.hlsl (cs_6_5 A B)",
        "fallback.hlsl (cs_6_5)",
    ]
    *_, last = load({"Shaders.cfg": CONFIG}, defines=["RAYS"]).builds
    assert last.name == "ray tracing/trace.hlsl (lib_6_8 N=4)"
    assert "-Od" in last.steps[0]


@pytest.mark.parametrize("include", ["../include", "include"])
def test_the_commands_are_those_that_shadermake_would_run(load, include):
    files = {"shaders/Shaders.cfg": CONFIG, "include/a.h": ""}
    overrides = Overrides(include_dirs=[include], flags=["-Zi"])
    *_, build = load(files, overrides, shader_model="6.6", defines=["D3D12"]).builds
    assert build.directory == "shaders"
    assert " ".join(build.steps[0]) == (
        "dxc -T cs_6_6 -E main -O3 -enable-16bit-types -Zpr -Gis fallback.hlsl "
        "-D D3D12 -I /src/include -Zi"
    )


def test_old_shader_models_get_no_16_bit_types(load):
    [build] = load({"a.cfg": "a.hlsl -T ps"}, shader_model="6_1").builds
    assert "-enable-16bit-types" not in build.steps[0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("\na.hlsl -E main", "line 2: a.hlsl has no profile"),
        ("a.hlsl -T ps_6_0", "--shader-model"),
        ("a.hlsl -T ps -Zi", "-Zi is not an option .* --flags"),
        ("a.hlsl -T ps -D A={0,1", "line 1: a { has no }"),
        ("a.hlsl -T", "-T needs a value"),
        ("a.hlsl -T ps -m six", "not a shader model"),
        ("#ifndef A", "line 1: ShaderMake knows only"),
        ("#ifdef A\na.hlsl -T ps", "line 1: this block has no #endif"),
        ("#endif", "line 1: #endif has no #if"),
        ("// nothing", "lists no shaders"),
        ("a.hlsl -T ps" + " -D A={0,1}" * 30, "line 1: .* 1,073,741,824 builds"),
    ],
)
def test_a_bad_config_is_refused_by_line(load, config, message):
    with pytest.raises(SpecError, match=message):
        load({"a.cfg": config})
