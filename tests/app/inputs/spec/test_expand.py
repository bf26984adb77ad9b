import pytest

from app.inputs.spec.document import JobSpec
from app.inputs.spec.expand import MAX_BUILDS, SpecError, expand


def builds_of(*builds, **keys):
    entries = [{"command": build} if isinstance(build, str) else build for build in builds]
    return expand(JobSpec(builds=entries, **keys))


def names_of(*builds, **keys):
    return [build.name for build in builds_of(*builds, **keys)]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("dxc -T ps_6_0 -E main tonemap.hlsl -Fo out.dxil", "tonemap.hlsl (ps_6_0)"),
        ("dxc ./tonemap.hlsl /Tps_6_0 /Zi", "tonemap.hlsl (ps_6_0)"),
        (r'dxc "Fx\Basic.fx" /Tvs_6_0 /EVS "/Fhout\a.inc" /DA=1', "Fx/Basic.fx (vs_6_0 VS A=1)"),
        ("dxc -spirv -T cs_6_0 -D A -D B=2 /src/a/b.hlsl", "a/b.hlsl (cs_6_0 spirv A B=2)"),
        ("clang-16 -E -include config.c -o out.i blend.c", "blend.c"),
        ("dxc @tonemap.rsp", "tonemap.rsp"),
        ({"command": "clang -c a.c", "directory": r"lib\x"}, "lib/x/a.c"),
        ({"steps": ["clang -c a.c -o a.bc", "opt a.bc -o fast.bc"]}, "fast.bc (2 steps)"),
        ({"command": "clang -c a.c", "against": {"flags": ["-g"]}}, "a.c (against -g)"),
    ],
)
def test_a_default_name_says_what_is_built(command, name):
    assert names_of(command) == [name]


def test_a_name_survives_other_builds_and_flags_for_the_whole_job():
    build = "dxc -T ps_6_0 a.hlsl -D A=1"
    others = ["dxc -T ps_6_0 a.hlsl", "dxc -T ps_6_0 a.hlsl -D A=1 -E x", "dxc -T vs_6_0 a.hlsl"]
    assert names_of(*others, build, flags=["-Zi", "-DB"])[-1] == names_of(build)[0]


def test_builds_that_look_alike_are_marked_by_their_own_commands():
    plain, fast, slow = (f"dxc -T ps_6_0 a.hlsl {flag}" for flag in ("", "-O3", "-Od"))
    names = names_of(plain, fast, slow, slow, slow)
    assert len(set(names)) == 5
    assert names[0] == "a.hlsl (ps_6_0)"
    assert names_of(plain, slow)[1] == names[2]


def test_a_default_name_gives_way_to_a_chosen_one():
    first, second = names_of("clang -c a.c", {"name": "a.c", "command": "clang -c b.c"})
    assert first != second == "a.c"


def test_long_names_stay_short_and_distinct():
    defines = " ".join(f"-DSETTING_{n}=1" for n in range(200))
    first, second = names_of(f"dxc a.hlsl {defines} -DLAST={{0,1}}")
    assert first != second
    assert len(first) < 200


def test_braces_multiply_and_an_empty_alternative_leaves_no_word():
    builds = builds_of({"name": "blit", "command": "dxc a.hlsl -DA={0,1} {,-Zi} -DZERO={0}"})
    assert {build.name: build.steps[0][2:] for build in builds} == {
        "blit (-DA=0 -)": ("-DA=0", "-DZERO={0}"),
        "blit (-DA=0 -Zi)": ("-DA=0", "-Zi", "-DZERO={0}"),
        "blit (-DA=1 -)": ("-DA=1", "-DZERO={0}"),
        "blit (-DA=1 -Zi)": ("-DA=1", "-Zi", "-DZERO={0}"),
    }


def test_a_literal_build_keeps_its_braces():
    [build] = builds_of({"command": "clang -DV={1,2} a.c", "literal": True})
    assert build.steps == (("clang", "-DV={1,2}", "a.c"),)


def test_flags_join_the_first_step_ahead_of_a_double_dash():
    [build] = builds_of({"steps": ["/usr/bin/clang -c -- a.c", "opt a.bc"]}, flags=["-g"])
    assert build.steps == (("clang", "-c", "-g", "--", "a.c"), ("opt", "a.bc"))


@pytest.mark.parametrize(
    ("builds", "message"),
    [
        (["dxc a.hlsl " + "-D{0,1} " * 20], f"1,048,576 builds, and the limit is {MAX_BUILDS:,}"),
        (["dxc a.hlsl -D" + "{0,1}" * 5000], "countless builds"),
        (["dxc a.hlsl " + "-D{0,1} " * 17] * 2, "the job has 262,144 builds"),
        (["dxc a.hlsl " + "-D{0,1} " * 17 + "x" * 5000], "characters, and the limit is"),
        ([" "], r"builds\[0\].command is empty"),
        (["{,dxc}"], "empty command"),
        (["clang a.c", 'clang "a.c'], r"builds\[1\].command: a quotation mark"),
        ([{"command": ["clang", "a\0.c"]}], "NUL"),
        ([{"command": "clang a.c", "directory": "a/../.."}], "inside the source root"),
        ([{"command": "clang a.c", "directory": r"C:\game"}], "inside the source root"),
        ([{"command": "clang a.c", "against": {}}], "needs `toolchain` or `flags`"),
        ([{"name": "a", "command": "clang a.c"}] * 2, r"builds\[0\] and builds\[1\] are both"),
    ],
)
def test_a_bad_or_excessive_spec_is_refused_with_its_cause(builds, message):
    with pytest.raises(SpecError, match=message):
        builds_of(*builds)
