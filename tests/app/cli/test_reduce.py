import json
import re
import signal
import subprocess
import tomllib
import zipfile

import pytest

from tests.support.buried import buried_c, buried_shader
from tests.support.jobs import add_script
from tests.support.tools import EXAMPLES, SHADERAUDIT, shaderaudit

pytestmark = pytest.mark.slow

# The pass for gcov writes the working directory into a module that has line tables.
COUNTED = """\
define i32 @unrelated(i32 %0) {
  %2 = mul i32 %0, %0
  ret i32 %2
}
define void @counted() !dbg !3 {
  ret void, !dbg !5
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C99, file: !1, emissionKind: LineTablesOnly)
!1 = !DIFile(filename: "a.c", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(file: !1, line: 1, type: !4, unit: !0, spFlags: DISPFlagDefinition)
!4 = !DISubroutineType(types: !{})
!5 = !DILocation(line: 1, scope: !3)
"""


def reduced(cwd, *args, **options):
    done = shaderaudit("reduce", "--format=json", "-o", cwd / "small", *args, cwd=cwd, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), cwd / "small"


def checked(folder, *args):
    done = shaderaudit("check", "--format=json", "--diagnosis-seconds=0", *args, cwd=folder)
    return json.loads(done.stdout)["builds"][0]["problem"]


def everything_in(folder):
    with zipfile.ZipFile(folder / "bundle.zip") as bundle:
        members = [name.encode() + bundle.read(name) for name in bundle.namelist()]
    files = (path for path in folder.iterdir() if path.suffix != ".zip")
    return b"\n".join([*members, *(path.name.encode() + path.read_bytes() for path in files)])


@pytest.fixture
def flaky_script(tmp_path):
    """A compiler whose output is random for as long as its source has the word `trigger`."""
    env = {"SHADERAUDIT_HOME": str(tmp_path / "home")}
    body = 'if grep -q trigger "$1"; then cat /proc/sys/kernel/random/uuid; fi > "$3"'
    add_script(env, tmp_path / "flaky", body)
    (tmp_path / "a.c").write_text("".join(f"int v{n};\n" for n in range(300)) + "int trigger;\n")
    return env


def test_a_buried_shader_comes_down_to_a_few_anonymous_lines(tmp_path):
    command = buried_shader(tmp_path, lines=150)
    for header in (tmp_path / "include").iterdir():  # As an editor on Windows saves them.
        header.write_bytes(b"\xef\xbb\xbf" + header.read_bytes().replace(b"\n", b"\r\n"))
    found, folder = reduced(tmp_path, "--obfuscate", "--", *command)

    names = sorted(path.name for path in folder.iterdir())
    assert names == ["bundle.zip", "input.hlsl", "report.md", "shaderaudit.toml"]
    assert found["line_count"] == (folder / "input.hlsl").read_text().count("\n") <= 15
    assert found["finished"] and found["rate"] > 0 and found["run_count"] >= 20
    assert checked(folder, "--runs=16") == found["problem"]
    assert [fault["id"] for fault in found["known"]] == ["dxc-8171"]
    assert not re.search(rb"Layers|Linear|Terrain|terrain|colour|QUALITY", everything_in(folder))
    assert "Texture2D" in found["kept"]
    assert "\nTexture2D\n" in (folder / "report.md").read_text()
    assert shaderaudit("replay", folder / "bundle.zip").returncode == 1


@pytest.mark.usefixtures("llvm_16")
def test_a_bundle_of_c_is_reduced_and_names_inside_assembly_are_replaced(tmp_path):
    command = buried_c(tmp_path, lines=130)
    shaderaudit("check", "--runs=12", "--save=found", "--", *command, cwd=tmp_path)
    found, folder = reduced(tmp_path, "--obfuscate", next(tmp_path.glob("found/*/bundle.zip")))
    assert found["line_count"] <= 8
    assert "symver" in found["kept"]
    # This fault needs particular names, so by bad luck some may stay, and be listed.
    names = rb"(?:open|read)_(?:old|new)|store(?:_open|_read)?|STORE_\d|LIMIT"
    left = set(re.findall(names, everything_in(folder)))
    assert len(left) <= 3 and {name.decode() for name in left} <= {*found["kept"]}
    [build] = tomllib.loads((folder / "shaderaudit.toml").read_text())["builds"]
    assert build["command"][0] == "clang-16" and "-O1" not in build["command"]


@pytest.mark.usefixtures("llvm_16")
def test_a_fault_in_a_pass_is_shown_by_that_pass_alone(tmp_path):
    (tmp_path / "a.ll").write_text(COUNTED)
    command = "opt-16", "-passes=function(instsimplify),insert-gcov-profiling", "-S", "a.ll"
    found, folder = reduced(tmp_path, "--vary=path", "--", *command)
    assert "unrelated" not in (folder / "a.ll").read_text()
    assert found["pass_command"][:2] == ["opt-16", "-passes=insert-gcov-profiling"]
    assert " ".join(found["pass_command"]) in (folder / "report.md").read_text()
    assert checked(folder, "--vary=path", "--", *found["pass_command"])


def test_a_macro_that_the_fault_needs_is_not_expanded(tmp_path):
    (tmp_path / "stamp.h").write_text("#pragma once\nint spare;\nconst char *when = __TIME__;\n")
    (tmp_path / "a b.c").write_text(
        '#include "stamp.h"\n#include "stamp.h"\nint f() { return 1; }\n'
    )
    found, _ = reduced(tmp_path, "--vary=time", "--", "clang", "-c", "-emit-llvm", "a b.c")
    assert [source["path"] for source in found["sources"]] == ["a b.c"]
    assert found["line_count"] == 1 and "__TIME__" in found["sources"][0]["text"]


def test_when_time_is_up_the_best_so_far_is_written(tmp_path, flaky_script):
    found, folder = reduced(
        tmp_path, "--seconds=0", "--", "flaky", "a.c", "-o", "a.out", env=flaky_script
    )
    assert (found["finished"], found["line_count"]) == (False, 301)
    assert found["note_facts"][0]["kind"] == "search-unfinished"
    assert found["notes"][0] in (folder / "report.md").read_text()


def test_ctrl_c_writes_the_best_so_far(tmp_path, flaky_script, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_HOME", flaky_script["SHADERAUDIT_HOME"])
    command = [SHADERAUDIT, "reduce", "-o", "small", "--", "flaky", "a.c", "-o", "a.out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        next(line for line in process.stderr if line.startswith("Reducing"))
        process.send_signal(signal.SIGINT)
        said, _ = process.communicate()
    assert process.returncode == 0
    assert "301 lines down to" in said or "301 lines, from an input of 301" in said
    assert "trigger" in (tmp_path / "small" / "a.c").read_text()


def test_a_build_without_a_fault_is_trouble(tmp_path, flaky_script):
    (tmp_path / "a.c").write_text("int calm;\n")
    done = shaderaudit(
        "reduce", "-o", "small", "--", "flaky", "a.c", "-o", "a.out", cwd=tmp_path, env=flaky_script
    )
    assert (done.returncode, "nothing to reduce" in done.stderr) == (2, True)
    assert not any((tmp_path / "small").iterdir())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-o", EXAMPLES, "a.zip"], "is not an empty folder"),
        (["-o", "small"], "give one bundle, or one command"),
        (["-o", "small", "--vary=path", "a.zip"], "--vary is for a command"),
        (["-o", "small", "--", "dxc", "-T", "ps_6_0", "bad.hlsl"], "unknown type name 'nonsense'"),
    ],
)
def test_a_mistake_is_named(tmp_path, args, message):
    (tmp_path / "bad.hlsl").write_text("nonsense x;")
    done = shaderaudit("reduce", *args, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
