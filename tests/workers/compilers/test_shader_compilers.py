"""Each family beyond dxc and clang, with its real compiler."""

import zipfile

import pytest

from app.reports.bug_report import bug_report
from tests.support.audits import audit_all, audit_one, command, make_context
from tests.support.tools import tool
from workers.compilers.arguments import Use, values
from workers.compilers.families import FAMILIES, family_of
from workers.diagnosis.diagnose import diagnose
from workers.diagnosis.passes import Dumps
from workers.diagnosis.replay import replay
from workers.model.conditions import Variation
from workers.model.notes import NoteKind
from workers.model.request import Against, AuditOptions
from workers.model.results import Verdict
from workers.toolchains.registry import from_path, load_toolchains

pytestmark = pytest.mark.slow

GLSL = """#version 450
#extension GL_GOOGLE_include_directive : require
#include "tint.glsl"
layout(location = 0) out vec4 colour;
void main() { colour = vec4(TINT * GAIN); }
"""
SLANG = """import tint;
RWStructuredBuffer<float> result;
[shader("compute")] [numthreads(1, 1, 1)] void main() { result[0] = tint() * GAIN; }
"""
GAIN = "#ifndef GAIN\n#define GAIN 2.0\n#endif\n"
FILES = {
    "fx/sky.frag": GLSL,
    "inc/tint.glsl": f"#define TINT 0.5\n{GAIN}",
    "fx/sky.slang": GAIN + SLANG,
    "inc/tint.slang": "public float tint() { return 0.5; }\n",
    "inc/secret.glsl": "// Nothing reads this.\n",
    "r.rgen": "#version 460\n#extension GL_EXT_ray_tracing : require\nvoid main() {}\n",
    "b.vert": "#version 450\nvoid main() {}\n",
}
GLSLANG = "glslangValidator -V -Iinc fx/sky.frag"
GLSLC = "glslc -I inc fx/sky.frag"
SLANGC = "slangc -I inc fx/sky.slang -target spirv -O0"


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return make_context(tmp_path_factory.mktemp("shaders"), FILES)


def test_each_is_found_on_path_and_in_the_vulkan_sdk_with_its_version(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/slangc").symlink_to(tool("slangc"))
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path))
    names = ["glslangValidator", "glslc", "spirv-opt", "slangc"]
    assert all(map(tool, names))
    found = [load_toolchains()[name] for name in names]
    assert [each.family.name for each in found] == ["glslang", *names[1:]]
    assert all(any(map(str.isdigit, each.identity().version)) for each in found)


def test_outputs_are_those_that_each_compiler_writes(context):
    expected = {
        (GLSLANG,): ["frag.spv"],
        (f"{GLSLANG} b.vert",): ["frag.spv", "vert.spv"],
        (f"{GLSLANG} --depfile a.d --vn sky -o out/sky.h",): ["out/sky.h"],
        (GLSLC,): ["a.spv"],
        (f"{GLSLC} b.vert -c",): ["sky.frag.spv", "b.vert.spv"],
        ("glslc --target-env=vulkan1.2 -c r.rgen b.vert",): ["r.spv", "b.vert.spv"],
        (f"{GLSLC} -MD -S",): ["sky.frag.spvasm"],
        (f"{SLANGC} -o out/a.spv -reflection-json r/a.json",): ["out/a.spv", "r/a.json"],
        (f"{SLANGC} -source-embed-style u32 -o a.spv",): ["a.spv.h"],
        (GLSLANG, "spirv-opt -O frag.spv"): ["frag.spv", "frag.opt.spv"],
    }
    results = audit_all(context, [command(*lines) for lines in expected])
    assert [(r.verdict, r.message) for r in results] == [(Verdict.REPRODUCIBLE, "")] * len(results)
    assert [[o.path for o in r.runs[0].outputs] for r in results] == [*expected.values()]


def test_a_changed_constant_is_named_in_binaries_and_in_c_arrays(context):
    lines = [
        *(GLSLANG + flags for flags in ("", " --vn sky -o a.h", " -x -o a.inc")),
        *(GLSLC + flags for flags in (" -mfmt=c", " -mfmt=num")),
        SLANGC + " -source-embed-style u32 -o a.h",
        SLANGC + " -source-embed-style u8 -o a.h",
    ]
    against = Against(flags=["-DGAIN=6.0"])
    for result in audit_all(context, [command(line, against=against) for line in lines]):
        assert result.comparison.impact == "code", result.name
        assert "OpConstant" in {finding.record for finding in result.comparison.findings}


@pytest.mark.parametrize("line", [GLSLANG, GLSLC, SLANGC + " -o a.spv"])
def test_a_leaked_path_is_diagnosed_and_its_bundle_holds_only_what_is_read(
    context, few_samples, line
):
    build = command(f"{line} -g".replace("fx/", "/src/fx/"))
    options = AuditOptions(vary=[Variation.PATH])
    result = audit_one(context, build, vary=options.vary)
    found = diagnose(build, result, context, options, 200, bug_report)
    assert found.factors == ["path"]
    assert (found.note_facts[0].kind is NoteKind.BEFORE_ANY_PASS) == line.startswith("slangc")
    bundle = context.artifacts / found.bundle
    names = zipfile.ZipFile(bundle).namelist()
    sources = sorted(n.split(".")[0] for n in names if n.startswith("sources") and "." in n)
    assert sources == ["sources/fx/sky", "sources/inc/tint"]
    assert replay(bundle, context.toolchains, context.executor).exact


@pytest.mark.parametrize(
    ("family", "text", "names"),
    [
        ("slangc", b"### LOWER-TO-IR:\na\n###\n### AFTER dce:\nb\n###\n", ["LOWER-TO-IR", "dce"]),
        (
            "spirv-opt",
            b"; IR before pass ccp\na\n; IR before pass dce\nb\n; IR after last pass\nc\n",
            ["the input", "ccp", "dce"],
        ),
    ],
)
def test_a_dump_is_named_for_the_pass_that_made_it(tmp_path, family, text, names):
    with (tmp_path / "dumps").open("w+b") as file:
        dumps = Dumps(file, FAMILIES[family])
        dumps.feed(text)
        dumps.finish()
    assert [dump.name for dump in dumps.dumps] == names


@pytest.mark.parametrize(
    "line",
    [
        "glslang -V --shift-UBO-binding frag 4 0 --target-env vulkan1.2 -S frag -D -e f x.hlsl",
        "glslc -fubo-binding-base frag 2 -x hlsl -fresource-set-binding t0 0 1 x.hlsl -o y",
        "slangc -fvk-b-shift 1 0 -profile spirv_1_4 -entry main -stage vertex x.hlsl -o y",
    ],
)
def test_the_values_of_options_are_not_taken_for_sources(line):
    program, *args = line.split()
    assert values(family_of(program).read(args), Use.SOURCE) == ["x.hlsl"]


def test_glslang_that_only_validates_is_not_a_pass(context):
    result = audit_one(context, command("glslangValidator b.vert"))
    assert (result.verdict, "add one" in result.message) == (Verdict.FAILED, True)


@pytest.mark.parametrize("family", [None, FAMILIES["other"]], ids=["by name", "as other"])
def test_gcc_finds_its_helper_programs(tmp_path, family):
    toolchains = {"cc": from_path("cc", tool("gcc"), family)}
    source = "#include <stdio.h>\nint main(void) { return puts(__func__); }\n"
    context = make_context(tmp_path, {"a.c": source}, toolchains=toolchains)
    results = audit_all(context, [command("cc -c a.c -o a.o"), command("cc a.c -o a")])
    assert [(r.verdict, r.message) for r in results] == [(Verdict.REPRODUCIBLE, "")] * 2


def test_rustc_finds_its_libraries(tmp_path):
    context = make_context(tmp_path, {"lib.rs": "pub fn f(x: u8) -> String { x.to_string() }\n"})
    result = audit_one(context, command("rustc --crate-type lib --crate-name f lib.rs"))
    assert (result.verdict, result.message) == (Verdict.REPRODUCIBLE, "")
    assert [output.path for output in result.runs[0].outputs] == ["libf.rlib"]
