"""Files that were built outside the product, against its rebuilds of them."""

import hashlib
import json
import shlex
import shutil
import subprocess
import zipfile

import pytest

from tests.support.compilers import dxc
from tests.support.drivers import DRIVERS, Driver
from tests.support.jobs import by_name, spec
from tests.support.projects import TEXTURE_ARRAY, write
from tests.support.servers import tar_of
from tests.support.tools import newest, shaderaudit, tool

pytestmark = pytest.mark.slow

C = "int scale(int x) { return x * 37; }\nint other(int y) { return y + 1; }\n"
HLSL = "float4 shade(float4 p : SV_Position) : SV_Target { return p * 37; }\n"
OBJECT = "clang -g -c x.c -o out/x.o"
SHADER = "dxc /Tps_6_0 /Eshade /Zi x.hlsl /Foout/x.dxil /Fe out/x.log"
WAIVE_ALL = '[[policy.waivers]]\nimpact = "unknown"\nreason = "x"\nlink = "https://example.com"\n'


def build(root, *commands):
    (root / "out").mkdir(exist_ok=True)
    for program, *args in map(shlex.split, commands):
        if program == "dxc":
            dxc(args, root)
        else:
            subprocess.run([tool(program), *args], cwd=root, check=True)


def manifest(root, builds, head=""):
    entries = (
        f"[[builds]]\nname = '{name}'\nsteps = {command.split(' && ')}\n"
        for name, command in builds.items()
    )
    write(root, {"shaderaudit.toml": f"diagnosis_seconds = 0\n{head}\n{''.join(entries)}"})


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "my game", {"x.c": C, "x.hlsl": HLSL})


@pytest.fixture
def check(request, root):
    def audit(*args):
        status, report = Driver("check", request).report("--against-shipped", *args, cwd=root)
        return status, by_name(report)

    return audit


@pytest.mark.parametrize("name", DRIVERS)
def test_a_real_build_is_the_same_until_a_constant_is_edited(name, root, request):
    driver = Driver(name, request)
    builds = {
        "object": OBJECT,
        "shader": SHADER,
        "bitcode": f"clang -g -c -emit-llvm '{root}/out/../x.c' -o out/x.bc",
        "recorded": "clang -g -grecord-command-line -MD -MT x -MF out/x.d -c x.c",
        "split": "clang -g -gsplit-dwarf -c x.c -o out/split.o",
        "hashed": "dxc -T ps_6_0 -E shade -Zi x.hlsl -Fd out/ -Fo out/h.dxil",
    }
    build(root, *builds.values())
    manifest(root, builds)

    status, report = driver.report("--against-shipped", "--report", "checksums=sums", cwd=root)
    assert (status, report["counts"]) == (0, {"same": len(builds)}), report
    assert by_name(report)["shader"]["commands"] == [SHADER.split()]
    sums = subprocess.run(["sha256sum", "-c", "sums"], cwd=root, capture_output=True, check=True)
    assert sums.stdout.count(b": OK") == len(builds) + 2

    write(root, {"x.c": C.replace("37", "41"), "x.hlsl": HLSL.replace("37", "41")})
    del builds["hashed"]
    manifest(root, builds)
    status, report = driver.report("--against-shipped", "--save", "saved", cwd=root)
    assert (status, report["counts"]) == (1, {"different": len(builds)})
    for each in report["builds"]:
        findings = [f for f in each["comparison"]["findings"] if f["impact"] == "code"]
        named = {function for finding in findings for function in finding["functions"]}
        assert named == {"shade" if each["name"] == "shader" else "scale"}
        assert (each["shipped"]["reasons"], each["shipped"]["guessed"]) == (["source"], False)
    shipped = (root / "out/x.o").read_bytes()
    assert (root / "saved/1-object/b-object.o").read_bytes() == shipped
    assert (
        report["builds"][0]["shipped"]["files"][0]["digest"] == hashlib.sha256(shipped).hexdigest()
    )


def test_each_reason_is_told_from_the_others(root, tmp_path, check):
    elsewhere = write(tmp_path / "elsewhere", {"x.c": C, "x.hlsl": HLSL})
    ir, shader = "clang-16 -g -c -emit-llvm x.c", "dxc -T ps_6_0 -E shade -Zi x.hlsl"
    elf, recording = "clang-16 -g -c x.c", "clang-16 -g -grecord-command-line -c x.c"
    newest_clang = newest("clang")
    # The name is the reason; then come what the audit runs, what the build ran, and where.
    cases = {
        "path ir": (ir, ir, elsewhere),
        "path elf": (elf, elf, elsewhere),
        "path dxc": (shader, shader.replace("x.hlsl", f"{elsewhere}/x.hlsl"), root),
        "compiler ir": (ir, ir.replace("clang-16", newest_clang), root),
        "compiler elf": (elf, elf.replace("clang-16", newest_clang), root),
        "flags ir": (ir, f"{ir} -O2", root),
        "flags elf": (recording, f"{recording} -O2", root),
        "flags stripped": (elf, elf.replace("-g", ""), root),
        "flags dxc": (shader, f"{shader} -DQUALITY=2", root),
    }
    builds = {}
    for number, (name, (audited, built, folder)) in enumerate(cases.items()):
        output = f" {'-Fo' if audited == shader else '-o'} out/{number}"
        builds[name] = audited + output
        build(folder, built + output)
    shutil.copytree(elsewhere / "out", root / "out", dirs_exist_ok=True)
    manifest(root, builds)

    _, found = check()
    reasons = {
        name: (b["shipped"]["reasons"], b["shipped"]["guessed"]) for name, b in found.items()
    }
    assert reasons == {name: ([name.split()[0]], False) for name in cases}
    assert f"{elsewhere} then, {root} now" in found["path ir"]["shipped"]["explanation"]
    assert found["path ir"]["problem"] == found["path elf"]["problem"]
    assert check("--only", "path ir", "--recorded-root", elsewhere)[0] == 0


def test_a_reason_that_no_file_records_is_called_a_guess(root, check):
    build(root, plain := "clang -c x.c -o out/x.o")
    build(root, spirv := "dxc -spirv -T ps_6_0 -E shade x.hlsl -Fo out/x.spv")
    # Another release of a compiler may list the same decorations in another order.
    module = (root / "out/x.spv").read_bytes()
    at = module.index(b"\x47\0\4\0")
    write(
        root,
        {
            "out/x.spv": module[:at]
            + module[at + 16 : at + 32]
            + module[at : at + 16]
            + module[at + 32 :]
        },
    )
    manifest(write(root, {"x.c": C.replace("37", "41")}), {"plain": plain, "spirv": spirv})
    plain, spirv = (each["shipped"]["explanation"] for each in check()[1].values())
    assert plain.startswith("perhaps the source changed")
    assert spirv.startswith("perhaps another compiler version")


def test_a_missing_file_never_passes(root, check):
    build(root, OBJECT, pdb := "dxc -T ps_6_0 -E shade -Zi x.hlsl -Fo out/x.dxil -Fd out/x.pdb")
    (root / "out/x.o").unlink()
    (root / "out/x.pdb").unlink()
    manifest(root, {"object": OBJECT, "pdb": pdb}, WAIVE_ALL)
    status, found = check("--fail-on", "never")
    assert status == 1
    assert [(b["shipped"]["match"], b["passed"]) for b in found.values()] == [
        ("missing", False)
    ] * 2

    status, found = check("--ignore-output", "*.pdb", "--report", "first.json")
    assert [b["verdict"] for b in found.values()] == ["different", "same"]
    assert check("--ignore-output", "*.pdb", "--baseline", "first.json")[0] == 1


def test_a_release_needs_neither_the_build_folder_nor_intermediates(root, tmp_path, check):
    steps = ["clang -g -c -emit-llvm x.c -o out/x.bc", "clang -c out/x.bc -o out/x.o"]
    build(root, *steps)
    release = write(tmp_path / "release", {"x.o": (root / "out/x.o").read_bytes()})
    write(root, {"out/x.o": b"stale"})
    manifest(root, {"chain": " && ".join(steps)})
    status, found = check("--shipped-root", release)
    assert (status, [f["path"] for f in found["chain"]["shipped"]["files"]]) == (0, ["out/x.o"])
    outputs = found["chain"]["runs"][0]["outputs"]
    assert {o["path"]: o["final"] for o in outputs} == {"out/x.bc": False, "out/x.o": True}


def test_a_missing_pdb_does_not_hide_that_its_shader_is_stale(root, check):
    build(root, pdb := "dxc -T ps_6_0 -E shade -Zi x.hlsl -Fo out/x.dxil -Fd out/x.pdb")
    (root / "out/x.pdb").unlink()
    manifest(write(root, {"x.hlsl": HLSL.replace("37", "41")}), {"pdb": pdb})
    [found] = check()[1].values()
    assert (found["shipped"]["match"], found["shipped"]["reasons"]) == ("different", ["source"])
    assert [p[:7] for p in (found["problem"], *found["other_problems"])] == ["s1-code", "s1-unkn"]


def test_a_root_that_cannot_stand_at_its_path_is_trouble_only_if_that_shows(root, request):
    builds = {"debug": OBJECT, "plain": "clang -c x.c -o out/plain.o"}
    build(root, *builds.values())
    manifest(root, builds)
    driver = Driver("check", request)
    driver.env["SHADERAUDIT_SANDBOX"] = "none"
    status, report = driver.report("--against-shipped", cwd=root)
    debug, plain = report["builds"]
    assert (status, debug["verdict"], plain["verdict"]) == (2, "error", "same")
    assert "without a sandbox" in debug["message"]


@pytest.mark.parametrize("name", DRIVERS)
def test_outputs_are_found_inside_packs_by_name_or_else_by_digest(name, root, tmp_path, request):
    shader = "dxc -T ps_6_0 -E shade x.hlsl"
    builds = {each: f"{shader} -Fo out/{each}.dxil" for each in ("named", "stale")}
    builds |= {"nameless": f"{shader} -Od -Fo out/n.dxil", "absent": OBJECT}
    build(root, *builds.values())
    manifest(root, builds)
    named, nameless = ((root / f"out/{each}.dxil").read_bytes() for each in ("named", "n"))
    build(write(tmp_path / "old", {"x.hlsl": HLSL.replace("37", "41")}), builds["stale"])
    with zipfile.ZipFile(release := tmp_path / "game.zip", "w") as pack:
        pack.writestr("fx/named.dxil", named)
        pack.write(tmp_path / "old/out/stale.dxil", "fx/stale.dxil")
        pack.writestr("data.pak", b"our own header" + nameless)

    _, report = Driver(name, request).report("--shipped-root", release, cwd=root)

    found = {build["name"]: build["shipped"] for build in report["builds"]}
    assert {each: shipped["match"] for each, shipped in found.items()} == {
        "named": "identical",
        "stale": "different",  # Though another member has the bytes that it should have.
        "nameless": "identical",
        "absent": "missing",
    }
    assert found["named"]["files"][0]["found_as"] == "game.zip > fx/named.dxil"


@pytest.mark.parametrize("name", DRIVERS)
def test_only_a_final_file_of_a_recording_is_the_same_as_what_ships(name, root, request):
    make = "clang-16 -c -emit-llvm x.c -o x.bc && clang-16 -c x.bc -o x.o"
    shaderaudit("record", "-o", "builds.json", "--", "sh", "-c", make, cwd=root)
    given = ["--against-shipped", "builds.json"]
    status, report = Driver(name, request).report(*given, cwd=root)
    feeding, final = report["builds"]
    assert (status, feeding["verdict"], feeding["shipped"]) == (0, "reproducible", None)
    assert (final["verdict"], report["run_count"]) == ("same", 2)


def test_builds_never_see_the_shipped_files(root, check):
    seen = ("out/x.o", "alias.h", "dist/out/x.o", "dist/notes.txt")
    spy = "".join(f'#if __has_include("{path}")\n#error {path}\n#endif\n' for path in seen)
    build(write(root, {"x.c": spy + C}), OBJECT)
    (root / "alias.h").symlink_to("out/x.o")
    write(root, {"dist/out/x.o": (root / "out/x.o").read_bytes(), "dist/notes.txt": ""})
    manifest(root, {"object": OBJECT})
    status, found = check("--upload", ".", "--shipped-root", "dist")
    assert (status, found["object"]["verdict"]) == (2, "error")
    assert found["object"]["missing"] == ["open:dist/notes.txt", "open:dist/out/x.o"]


def test_a_compiler_inside_the_root_leaves_the_root_at_its_path(root, check):
    shutil.copy(tool("glslangValidator"), root / "glslangValidator")
    write(root, {"x.frag": "#version 450\nvoid main() {}\n"})
    build(root, command := "glslangValidator -V x.frag -o out/x.spv")
    manifest(root, {"inside": f"./{command}"})
    status, found = check()
    assert (status, found["inside"]["root"]) == (0, str(root))


def test_a_flaky_build_says_how_the_shipped_file_stands_to_its_outputs(root, check):
    flaky = "dxc -T ps_6_6 -E main -Zi -Qembed_debug"
    builds = {name: f"{flaky} {name}.hlsl -Fo out/{name}" for name in ("fresh", "stale")}
    write(root, {"fresh.hlsl": TEXTURE_ARRAY, "stale.hlsl": "// Before.\n" + TEXTURE_ARRAY})
    build(root, *builds.values())
    manifest(write(root, {"stale.hlsl": "// After.\n" + TEXTURE_ARRAY}), builds, "runs = 8")
    fresh, stale = check()[1].values()
    assert fresh["verdict"] == "nondeterministic"
    assert fresh["shipped"]["match"] in ("one-of-its-outputs", "varies-alike")
    assert (stale["verdict"], stale["shipped"]["reasons"]) == ("different", ["source"])
    assert "also nondeterministic" in stale["shipped"]["explanation"]
    assert [other["problem"][0] for other in stale["other_differences"]] == ["n"]


def test_a_shipped_file_can_be_exactly_one_of_the_outputs(root, check):
    build(root, OBJECT)
    manifest(root, {"object": OBJECT})
    [found] = check("--vary", "path")[1].values()
    assert (found["verdict"], found["passed"]) == ("nondeterministic", False)
    assert found["shipped"]["match"] == "one-of-its-outputs"


@pytest.mark.parametrize(
    ("options", "shipped", "message"),
    [
        ({"against_shipped": True}, None, "needs the archive `shipped`"),
        ({}, {"x.o": ""}, "needs `against_shipped`"),
        ({"against_shipped": True}, {"x.c": ""}, "x.c is among both"),
    ],
)
def test_the_api_refuses_shipped_files_that_do_not_fit(options, shipped, message, service):
    document = spec({"command": "clang -c x.c"}, **options)
    parts = {"spec": json.dumps(document), "sources": tar_of({"x.c": C})}
    parts |= {"shipped": tar_of(shipped)} if shipped else {}
    answer = service.client().post("/api/v1/jobs", files=parts)
    assert (answer.status_code, message in answer.text) == (422, True)


@pytest.mark.parametrize("name", DRIVERS)
def test_root_at_shows_the_root_elsewhere_unless_it_would_cover_the_compiler(name, root, request):
    write(root, {"x.c": "const char *here = __FILE__;"})
    driver, command = Driver(name, request), ["--", "clang", "-S", root / "x.c"]
    done = driver("--root-at", "/home/ci/my game", "--save-outputs", "kept", *command, cwd=root)
    assert done.returncode == 0, done.stderr
    assert '"/home/ci/my game/x.c"' in (root / "kept/x.s").read_text()
    done = driver("--root-at", "/usr", *command, cwd=root)
    assert (done.returncode, "cannot be shown at /usr" in done.stdout) == (2, True)
