import subprocess
import zipfile
from pathlib import Path

import pytest

from app.inputs import shaders
from app.inputs.catalog import Catalog, CatalogEntry
from app.inputs.job import Overrides, make_job
from app.inputs.reading import InputOptions
from app.inputs.shaders import UnusableShaderError, compile_of
from app.inputs.spec.document import SpecError
from bitcode.embedded_source import EmbeddedCompile
from tests.support.compilers import dxc
from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import TEXTURE_ARRAY, write
from tests.support.tools import shaderaudit, tool

SOURCES = {
    "src/a.hlsl": '#include "../lib/j.h"\n#include <k.h>\nfloat4 ps():SV_Target { return J+K+X; }',
    "src/g.frag": '#version 450\n#extension GL_GOOGLE_include_directive : enable\n#include "k.h"\n'
    "layout(location = 0) out vec4 o; void main() { o = vec4(K + X); }",
    "lib/j.h": "#define J 1\n",
    "inc/k.h": "#define K 2\n",
}
HLSL = ["-T", "ps_6_0", "-E", "ps", "-D", "X=3"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The bytes of compiled shaders, by their names."""
    folder = write(tmp_path_factory.mktemp("made"), SOURCES)
    relative, absolute = ["-I", "inc", "src/a.hlsl"], ["-I", folder / "inc", folder / "src/a.hlsl"]
    dxc([*HLSL, "-Zi", "-Qembed_debug", *relative, "-Fo", "a.dxil"], folder)
    dxc([*HLSL, "-Zi", "-Qstrip_debug", *absolute, "-Fo", "b.dxil", "-Fd", "b.pdb"], folder)
    glslang = [tool("glslangValidator"), "-V", "-g", "-DX=3", "-Iinc", "src/g.frag", "-o", "g.spv"]
    subprocess.run(glslang, cwd=folder, check=True, capture_output=True)
    return {path.name: path.read_bytes() for path in folder.glob("*.*")}


@pytest.mark.parametrize(("name", "output"), [("a.dxil", "a.dxil"), ("g.spv", "frag.spv")])
def test_the_embedded_compile_gives_the_very_shader_again(made, tmp_path, name, output):
    found = compile_of(made[name])
    program, *args = found.words
    folder = write(tmp_path, found.files) / found.directory
    if program == "dxc":
        dxc(args, folder)
    else:
        subprocess.run([tool(program), *args], cwd=folder, check=True, capture_output=True)
    assert (folder / output).read_bytes() == made[name]


def test_a_pack_gives_each_compile_once_and_needs_a_sandbox(load, made):
    pack = b"PAK1".join([b"", made["a.dxil"], made["g.spv"], made["a.dxil"], made["b.dxil"]])
    job = load({"game.pak": pack})
    assert [b.name for b in job.builds] == ["src/a.hlsl (ps_6_0 ps X=3)", "src/g.frag (frag X=3)"]
    assert [skipped.reason for skipped in job.options.skipped] == [shaders.NO_SOURCE]
    assert job.needs_sandbox
    assert job.options.partial
    assert not load({"game.pak": pack}, Overrides(skip=["game.pak*"])).options.skipped


def test_a_stripped_shader_is_audited_through_its_pdb(load, root, made):
    write(root, {"out/b.dxil": made["b.dxil"], "out/pdb/b.pdb": made["b.pdb"], "out/empty": ""})
    job = make_job(InputOptions(Path("out")), Overrides(), is_local=False)
    [build] = job.builds
    assert build.steps[0][-1] == "src/a.hlsl"
    assert not job.options.skipped
    with pytest.raises(SpecError, match="embeds no source"):
        load({"b.dxil": made["b.dxil"]})


def embedded(monkeypatch, sources, *arguments):
    shader = EmbeddedCompile("dxc", "", next(iter(sources)), sources, ("-Tps_6_0", *arguments))
    monkeypatch.setattr(shaders, "embedded_compile", lambda data: shader)
    return compile_of(b"")


@pytest.mark.parametrize(
    "name",
    ["../" * 50 + "etc/x", "/etc/x", "//host/share/x", "C:\\a\\..\\..\\x", "-x", "@x", "../b/x"],
)
def test_no_name_leads_out_of_the_root(monkeypatch, tmp_path, name):
    found = embedded(
        monkeypatch, {name: b"1", "c/i.h": b"2"}, "-I/usr", "-Fo", "../../o", "@/etc/r"
    )
    assert all((tmp_path / path).resolve().is_relative_to(tmp_path) for path in found.files)
    folder = write(tmp_path, found.files) / found.directory
    assert (folder / found.words[-1]).read_bytes() == b"1"
    assert found.words[-1][0] not in "-@/"
    assert found.words[3:-1] == ("-Fo", "o")
    assert (folder / found.words[2].removeprefix("-I")).resolve().is_relative_to(tmp_path)


@pytest.mark.parametrize("names", [["a", "a/b"], ["a\0"], ["a" * 300], ["."], ["/"]])
def test_names_that_no_folder_can_hold_skip_their_shader(monkeypatch, names):
    with pytest.raises(UnusableShaderError):
        embedded(monkeypatch, dict.fromkeys(names, b"1"))


def test_an_engines_absolute_includes_are_found(monkeypatch):
    sources = {"/Game/a.usf": b'#include "/Engine/b.ush"', "/Engine/b.ush": b"1"}
    assert embedded(monkeypatch, sources).files["Game/a.usf"] == b'#include "../Engine/b.ush"'


@pytest.mark.parametrize(
    ("shader", "name", "version", "named"),
    [
        ("a.dxil", "dxc", "libdxcompiler 1.8.0.4597 (fd7e54bc)", None),
        ("a.dxil", "dxc", "libdxcompiler.so: 1.9(dev;5402-0d3ee6b5)", "1.8.0.4597"),
        ("g.spv", "glslangValidator", "Glslang Version: 8:7.13.0", "glslang, generator version"),
    ],
)
def test_the_compiler_that_made_a_shader_is_named_if_ours_is_another(
    load, made, shader, name, version, named
):
    workers = Catalog(lambda: [CatalogEntry(name, version=version)])
    notes = load({shader: made[shader]}, catalog=workers).options.notes
    assert [named in note for note in notes] == [True] * bool(named)


def test_an_input_without_shaders_is_never_passed_over_in_silence(load, root, made):
    write(root, {"a.dxil": made["a.dxil"], "other.pak": bytes(100)})

    def job(*names):
        return make_job(InputOptions(files=[*map(Path, names)]), Overrides(), is_local=False)

    assert [each.command for each in job("a.dxil", "other.pak").options.skipped] == ["other.pak"]
    with pytest.raises(SpecError, match="no compiled shader"):
        job("other.pak")
    with pytest.raises(SpecError, match="typo: there is no such file"):
        job("a.dxil", "typo")


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS)
def test_the_fault_of_a_shader_in_a_zip_is_found(root, made, driver, request):
    write(root, {"t.hlsl": TEXTURE_ARRAY})
    dxc(["-T", "ps_6_6", "-Zi", "-Qembed_debug", "t.hlsl", "-Fo", "t.dxil"], root)
    with zipfile.ZipFile(root / "game.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../a.dxil", made["a.dxil"])
        archive.write(root / "t.dxil", "t.dxil")
    (root / "t.hlsl").unlink()
    quick = ("--runs", 8, "--diagnosis-seconds", 0)
    _, report = Driver(driver, request).report(*quick, "game.zip", cwd=root)
    assert {b["name"]: b["verdict"] for b in report["builds"]} == {
        "src/a.hlsl (ps_6_0 ps X=3)": "reproducible",
        "t.hlsl (ps_6_6)": "nondeterministic",
    }
    if driver == "submit":
        return
    done = shaderaudit("reduce", "game.zip", "-o", "small", "--seconds", 0, cwd=root)
    assert done.returncode == 0, done.stderr
    assert "Taking t.hlsl" in done.stderr
    unsafe = shaderaudit("check", "game.zip", cwd=root, env={"PATH": "/nonexistent"})
    assert (unsafe.returncode, "No sandbox works here" in unsafe.stderr) == (2, True)
