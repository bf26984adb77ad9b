import json
import shutil
import subprocess
from pathlib import Path

import pytest

from app.inputs.catalog import Catalog, CatalogEntry
from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError
from tests.support.projects import write
from tests.support.tools import lacking, shaderaudit, tool
from workers.compilers.families import FAMILIES, runs_a_compiler
from workers.errors import UnknownToolchainError


def program(path, body):
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def test_check_takes_any_program_of_this_machine_and_submit_only_registered_ones(load, root):
    tool("gcc")
    program(root / "tools" / "gen", "")
    lines = [
        "gcc -c a.c",
        "cc -c b.c",
        "tools/gen a.hlsl a.h",
        "tools/gen b.hlsl > b.h",
        "absent a.hlsl",
    ]
    files = {"commands.txt": "\n".join(lines)}
    job = load(files, is_local=True)
    assert [" ".join(b.steps[0]) for b in job.builds] == [*lines[:2], f"env {lines[2]}"]
    assert [b.name for b in job.builds] == ["a.c", "b.c", "a.hlsl"]
    assert [job.toolchains[name].family.name for name in ("gcc", "env")] == ["gcc", "other"]
    assert [each.command for each in job.options.skipped] == ["tools/gen b.hlsl", "absent a.hlsl"]
    assert "tools/gen" in job.selection.files
    job = load(files, catalog=Catalog(lambda: [CatalogEntry("gcc", FAMILIES["gcc"])]))
    assert (len(job.builds), job.options.skipped_count) == (1, 4)
    with pytest.raises(UnknownToolchainError):
        load({}, command=["absent", "a.c"], is_local=True).toolchains  # noqa: B018


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("fxc", ["a.c", "lib/b.c", "sky.hlsl (ps_6_0)"]),
        ("FXC.exe", ["a.c", "lib/b.c", "sky.hlsl (ps_6_0)"]),
        ("*.hlsl", ["a.c", "lib/b.c"]),
        ("clang*", ["sky.hlsl (ps_6_0)", "fxc"]),
        ("lib/*", ["a.c", "sky.hlsl (ps_6_0)", "fxc"]),
        ("vendor/clang", ["a.c", "lib/b.c", "sky.hlsl (ps_6_0)", "fxc"]),
        ("sky.hlsl (ps_6_0)", ["a.c", "lib/b.c", "fxc"]),
    ],
)
def test_skip_rules_commands_out_by_name_source_or_program(load, pattern, left):
    lines = "clang -c a.c\nclang-16 -c lib/b.c\ndxc -T ps_6_0 sky.hlsl\nfxc.exe /T ps_5_0 old.hlsl"
    job = load({"commands.txt": lines}, Overrides(skip=[pattern]))
    assert [b.name for b in job.builds] + [s.command[:3] for s in job.options.skipped] == left
    assert job.options.ruled_out == 4 - len(left)


def test_a_manifests_own_skip_counts_and_may_not_leave_nothing(load):
    manifest = "[[builds]]\ncommand = 'clang -c {a,b}.c'\n[policy]\nskip = ['a.c']"
    assert [build.name for build in load({"m.toml": manifest}).builds] == ["b.c"]
    with pytest.raises(SpecError, match="rules out every build"):
        load({"m.toml": manifest}, Overrides(skip=["clang"]))


def test_rustc_gets_the_variables_that_its_sources_name_and_no_others(load, monkeypatch):
    for name in ("A", "B", "SECRET"):
        monkeypatch.setenv(name, name.lower())
    files = {
        "lib.rs": 'env!("A"); mod m;',
        "m.rs": "pub mod n;",
        "m/n/mod.rs": 'include!("../../gen/v.rs");',
        "gen/v.rs": 'option_env! ( "B" ); env!("UNSET")',
    }
    job = load(files | {"other/x.rs": 'env!("SECRET")'}, command=["rustc", "lib.rs"])
    assert job.builds[0].env == {"A": "a", "B": "b"}


def test_rustc_is_the_one_that_rustup_would_start_there(load, root, tmp_path, monkeypatch):
    rustup = shutil.which("rustup") or lacking("rustup")
    monkeypatch.delenv("RUSTUP_TOOLCHAIN", raising=False)
    monkeypatch.setenv("RUSTUP_HOME", str(tmp_path / "rustup"))
    for name in ("usual", "pinned"):
        program(tmp_path / name / "bin" / "rustc", "")
        (tmp_path / name / "lib").mkdir()
        subprocess.run([rustup, "toolchain", "link", name, tmp_path / name], check=True)
    subprocess.run([rustup, "default", "usual"], check=True, capture_output=True)
    lines = "rustc a.rs\ncd old && rustc b.rs\nrustc +pinned c.rs"
    files = {"c.txt": lines, "old/rust-toolchain.toml": '[toolchain]\nchannel = "pinned"'}
    job = load(files, is_local=True)
    paths = [job.compilers[build.steps[0][0]].resolve() for build in job.builds]
    assert [path.parts[-3] for path in paths] == ["usual", "pinned", "pinned"]
    assert job.builds[2].steps[0][1:] == ("c.rs",)


def test_submit_takes_the_workers_rustc_of_the_pinned_release(load, monkeypatch):
    monkeypatch.delenv("RUSTUP_TOOLCHAIN", raising=False)
    versions = {"rustc": "rustc 1.80.1 (3f5fd8dd4)", "rustc-old": "rustc 1.75.0 (82e1608df)"}
    entries = [CatalogEntry(n, FAMILIES["rustc"], version=v) for n, v in versions.items()]
    given = {"command": ["rustc", "a.rs"], "catalog": Catalog(lambda: entries)}
    assert load({"rust-toolchain": "1.75\r\n"}, **given).builds[0].toolchains == ("rustc-old",)
    with pytest.raises(SpecError, match=r"asks for rustc 1\.8, which no worker has"):
        load({"rust-toolchain": "1.8"}, **given)


def test_a_library_that_a_compilers_variable_names_is_shown_to_it(load, tmp_path):
    library = write(tmp_path / "sdk", {"libdxil.so": ""}) / "libdxil.so"
    overrides = Overrides(env={"DXC_DXIL_DLL_PATH": str(library)})
    job = load({}, overrides, is_local=True, command=["dxc", "-T", "ps_6_0", "a.hlsl"])
    assert job.machine_files == {"dxc": {library}}
    assert FAMILIES["slangc"].reads_variable("SLANG_RUN_SPIRV_VALIDATION")
    assert not FAMILIES["slangc"].reads_variable("SLANGY")


def test_a_script_is_not_a_compiler_itself(tmp_path):
    assert runs_a_compiler(tool("gcc"))
    assert not runs_a_compiler(str(program(tmp_path / "clang", "")))
    assert not runs_a_compiler(tool("gzip"))


@pytest.mark.slow
def test_unregistered_programs_are_audited_as_they_are(root):
    tool("clang-16")
    program(root / "tools" / "gen", '. "$(dirname "$0")/lib.sh"; stamp > "$1"')
    commands = [
        "gzip -kn a.c",
        "gcc -c a.c",
        "clang-16 a.c -o app",
        "tools/gen out.h",
    ]
    builds = [{"name": command, "command": command} for command in commands]
    files = {"a.c": "int main(void) { return 0; }", "tools/lib.sh": "stamp() { date +%N; }"}
    write(root, files | {"m.json": json.dumps({"builds": builds})})
    quick = ("--diagnosis-seconds", 0, "--extra-runs", 0, "--format", "json")
    done = shaderaudit("check", *quick, "m.json", cwd=root)
    found = json.loads(done.stdout)["builds"]
    assert [b["verdict"] for b in found] == [*["reproducible"] * 3, "nondeterministic"]
    assert found[0]["commands"] == [["gzip", "-kn", "a.c"]]
    assert not list(Path(root).glob("*.gz"))


@pytest.mark.slow
def test_bisect_gets_a_file_that_only_a_run_can_find(root):
    write(root, {"a.c": 'asm(".incbin \\"data/blob\\"");', "data/blob": "1"})
    compilers = tool("clang-16"), tool("clang-19")
    done = shaderaudit("bisect", *compilers, "--runs", 2, "--", "clang", "-c", "a.c", cwd=root)
    assert "The output changes between" in done.stdout, done.stdout + done.stderr


def test_a_typed_command_gets_the_variables_that_its_compiler_reads(load, tmp_path, monkeypatch):
    sdk = write(tmp_path / "sdk", {"x.h": ""})
    for name, value in {"SOURCE_DATE_EPOCH": "1", "CPATH": f"{sdk}:inc", "SECRET": "s"}.items():
        monkeypatch.setenv(name, value)
    command = ["clang", "-c", "a.c"]
    job = load({}, is_local=True, command=command)
    assert job.builds[0].env == {"SOURCE_DATE_EPOCH": "1", "CPATH": f"{sdk}:inc"}
    assert job.machine_files == {"clang": {sdk}}
    job = load({}, Overrides(env={"SOURCE_DATE_EPOCH": "2"}), command=["CPATH=inc", *command])
    assert job.builds[0].env == {"SOURCE_DATE_EPOCH": "2", "CPATH": "inc"}
    with pytest.raises(SpecError, match="outside the source root"):
        load({}, command=command)
    assert not load({"commands.txt": "clang -c a.c"}).builds[0].env


@pytest.mark.parametrize(
    "command",
    [["sh", "g.sh"], ["./g.sh"], ["sh", "-c", "sh g.sh > o"], ["python3", "my tools/gen.py"]],
)
def test_a_typed_script_gets_the_variables_that_it_mentions(load, monkeypatch, command):
    for name in ("STAMP", "inner", "API_TOKEN", "UNMENTIONED"):
        monkeypatch.setenv(name, "1")
    files = {
        "g.sh": '. "$HERE/lib/more.sh"; echo $STAMP $HOME $PWD',
        "lib/more.sh": "echo $inner $API_TOKEN; . ./g.sh",
        "my tools/gen.py": "import names; os.environ['STAMP']",
        "my tools/names.py": "getenv('inner'), getenv('API_TOKEN')",
    }
    job = load(files, is_local=True, command=command)
    watched = {"STAMP", "inner", "API_TOKEN", "UNMENTIONED", "HOME", "PWD"}
    assert job.builds[0].env.keys() & watched == {"STAMP", "inner"}
    assert ["API_TOKEN" in note for note in job.options.notes] == [True]
