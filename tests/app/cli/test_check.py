import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from hashlib import sha256
from xml.etree import ElementTree

import pytest

from tests.support.projects import BLEND, TEXTURE_ARRAY, TONEMAP, as_windows_saves, write
from tests.support.servers import until
from tests.support.tools import SHADERAUDIT, dxc_library, shaderaudit, tool

pytestmark = pytest.mark.slow

STAMP = "const char *built = __TIME__;\n"
QUICK = ("--diagnosis-seconds", "0", "--extra-runs", "0")


@pytest.fixture(autouse=True)
def _compilers():
    dxc_library()
    tool("clang-16")


def check(folder, *args, **options):
    """The exit status, the JSON report and stderr."""
    done = shaderaudit("check", "--format", "json", *args, cwd=folder, **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


def verdicts(report):
    return {build["name"]: build["verdict"] for build in report["builds"]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_manifest_of_real_builds_gets_a_verdict_for_each_and_is_left_untouched(tmp_path):
    manifest = f"""
        runs = 6
        [[builds]]
        command = "{dxc_library()} -T ps_6_6 texture_array.hlsl -Zi -Qembed_debug -Fo t.dxil"
        [[builds]]
        command = "dxc -T ps_6_0 tonemap.hlsl -MD -MF tonemap.d -Fo tonemap.dxil"
        [[builds]]
        command = "clang -c -emit-llvm blend.c"
        [[builds]]
        command = "dxc -T ps_6_0 broken.hlsl"
    """
    sources = {"texture_array.hlsl": TEXTURE_ARRAY, "tonemap.hlsl": TONEMAP, "blend.c": BLEND}
    sources |= {"broken.hlsl": "float4 main() { return oops; }", "tonemap.dxil": "yesterday's"}
    project = write(tmp_path / "project", {"shaderaudit.toml": manifest, **sources})
    before = contents(project)
    out = tmp_path / "out"

    status, report, progress = check(
        project, *QUICK, "--save", out, "--report", out / "a.xml", "--report", f"text={out}/log"
    )

    assert status == 2
    assert verdicts(report) == {
        "texture_array.hlsl (ps_6_6)": "nondeterministic",
        "tonemap.hlsl (ps_6_0)": "reproducible",
        "blend.c": "reproducible",
        "broken.hlsl (ps_6_0)": "failed",
    }
    flaky, tonemap, _, _ = report["builds"]
    parts = {part["name"]: part["status"] for part in flaky["comparison"]["parts"]}
    assert (parts["ILDB"], parts["DXIL"]) == ("different", "identical")
    assert flaky["diagnosis"]["state"] == "skipped"
    assert [output["path"] for output in tonemap["runs"][0]["outputs"]] == ["tonemap.dxil"]
    assert "undeclared identifier 'oops'" in (out / "log").read_text()
    assert len(ElementTree.parse(out / "a.xml").findall(".//testcase")) >= 4
    compared = [flaky["runs"][run - 1]["outputs"][0] for run in flaky["comparison"]["runs"]]
    saved = sorted(out.glob("1-texture_array*/*.dxil"))
    assert [sha256(f.read_bytes()).hexdigest() for f in saved] == [o["digest"] for o in compared]
    assert "Auditing: 0 of 4" in progress
    assert "\x1b" not in progress
    assert contents(project) == before


def test_a_problem_is_diagnosed_and_its_toolchains_other_builds_get_more_runs(tmp_path):
    tool("faketime")
    lines = "clang -c -emit-llvm stamp.c\nclang -c -emit-llvm blend.c\ndxc -T ps_6_0 t.hlsl"
    write(tmp_path, {"stamp.c": STAMP, "blend.c": BLEND, "t.hlsl": TONEMAP})
    options = ["--vary", "time", "--suspect-runs", "4", "--save", "found"]

    status, report, _ = check(tmp_path, "-", *options, input=lines)

    stamp, blend, tonemap = report["builds"]
    assert (status, report["passed"], stamp["verdict"]) == (1, False, "nondeterministic")
    assert (stamp["diagnosis"]["state"], stamp["diagnosis"]["factors"]) == ("done", ["time"])
    assert report["problems"][0]["diagnosis"] == stamp["diagnosis"]
    assert (len(blend["runs"]), len(tonemap["runs"]), report["run_count"]) == (4, 2, 8)
    assert (tmp_path / "found" / "1-stamp.c" / "bundle.zip").exists()


WINDOWS_INPUTS = {
    "shaderaudit.toml": """[[builds]]
command = 'dxc.exe /T ps_6_0 "mes effets\\été.hlsl" /I "données\\incl" /Fo out\\a.cso'
""",
    "commands.txt": r"""rem Shaders
"C:\Program Files\Kits\dxc.exe" "C:\Jeu vidéo\mes effets\été.hlsl" /nologo /Tps_6_0 /Idonnées\incl "/Fhout\a.inc" /VnA

echo Shaders compiled ok
""",  # noqa: E501
    "compile_commands.json": r"""[{
"directory": "C:\\Jeu vidéo\\mes effets",
"command": "dxc.exe -T ps_6_0 été.hlsl -I ..\\données\\incl"
}]""",
    "Shaders.cfg": '// Shaders\n"mes effets\\été.hlsl" -T ps -m 6_0\n',
    "responding.txt": "dxc @args.rsp\n",
}


@pytest.mark.parametrize("name", WINDOWS_INPUTS)
def test_each_input_passes_as_windows_saves_it(tmp_path, name):
    files = {
        name: WINDOWS_INPUTS[name],
        "args.rsp": '/T ps_6_0\n"C:\\Jeu vidéo\\mes effets\\été.hlsl"\n-I "données\\incl"\n',
        "mes effets/été.hlsl": '#include "sub\\tonemap.hlsli"\n',
        "données/incl/sub/tonemap.hlsli": TONEMAP,
    }
    write(tmp_path, {path: as_windows_saves(text) for path, text in files.items()})
    include = ["-I", r"données\incl"] if name.endswith(".cfg") else []

    status, report, _ = check(tmp_path, name, "--recorded-root", r"C:\Jeu vidéo", *include)

    assert (status, verdicts(report)) == (0, {"mes effets/été.hlsl (ps_6_0)": "reproducible"})


def test_an_include_in_the_wrong_case_is_copied_so_that_it_can_be_explained(tmp_path):
    write(tmp_path, {"a.c": '#include "Lib/Config.h"', "lib/config.h": ""})
    done = shaderaudit("check", "--", "clang", "-c", "a.c", cwd=tmp_path)
    assert done.returncode == 2
    assert "the name on disk is lib/config.h" in done.stdout


@pytest.mark.parametrize(("fail_on", "status"), [("any", 1), ("code", 0)])
def test_flags_for_side_b_are_judged_by_the_policy(tmp_path, fail_on, status):
    write(tmp_path, {"blend.c": BLEND})
    options = ["--against-flags", "-fno-discard-value-names", "--fail-on", fail_on]
    found = check(tmp_path, *options, "--", "ccache", "clang", "-c", "-emit-llvm", "blend.c")
    assert (found[0], found[1]["builds"][0]["verdict"]) == (status, "different")


@pytest.mark.usefixtures("llvm_16")
def test_a_chain_of_commands_is_audited_together_and_linted(tmp_path):
    lines = [f"clang-16 -c -emit-llvm {n}.c -o out/{n}.bc" for n in "abc"]
    lines.append("llvm-link-16 out/a.bc out/b.bc out/c.bc -o out/all.bc")
    write(tmp_path, {f"{n}.c": f"int {n};" for n in "abc"} | {"commands.txt": "\n".join(lines)})
    status, report, _ = check(tmp_path, "commands.txt", "--lint")
    assert verdicts(report)["out/all.bc (4 steps)"] == "reproducible"
    assert status == 1
    assert "llvm.ident" in report["lints"][0]["summary"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "there is no shaderaudit.toml here"),
        (["typo.toml"], "typo.toml: line 2: `builds[0].comand` is not a key: did you mean"),
        (["--", "fxc", "a.hlsl"], "unknown toolchain 'fxc'; known: clang"),
        (["--", "dxc", "a.hlsl", "-D" + "{0,1}" * 40], "the limit is 250,000"),
        (["--vary", "clock,all", "--", "dxc", "a.hlsl"], "`vary[0]` must be 'path'"),
        (["--report", "out.pdf", "--", "dxc", "a.hlsl"], "write FORM=FILE"),
        (["dxc", "-T", "ps_6_0", "a.hlsl"], "Put `--` before the command"),
        (["typo.toml", "a.hlsl"], "one command after `--`"),
    ],
)
def test_trouble_is_told_in_a_sentence_with_status_2(tmp_path, args, message):
    write(tmp_path, {"typo.toml": '[[builds]]\ncomand = "dxc"'})
    done = shaderaudit("check", *args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_reader_that_stops_early_does_not_change_the_status(tmp_path):
    write(tmp_path, {"blend.c": BLEND})
    gone, pipe = os.pipe()
    os.close(gone)
    command = [SHADERAUDIT, "check", "--", "clang", "-c", "blend.c"]
    with os.fdopen(pipe, "wb") as output:
        assert subprocess.call(command, cwd=tmp_path, stdout=output, stderr=output) == 0


def test_without_a_sandbox_it_warns_and_goes_on(tmp_path):
    write(tmp_path, {"blend.c": BLEND})
    command = [tool("clang-16"), "-c", "blend.c"]
    status, _, said = check(tmp_path, "--", *command, env={"PATH": "/nowhere"})
    assert status == 0
    assert "warning: " in said
    assert "sandbox" in said


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_clears_the_bar_and_leaves_nothing_behind(tmp_path, how):
    write(tmp_path, {"project/blend.c": BLEND})
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [SHADERAUDIT, "check", "--", "clang", "-c", "blend.c", "-DN=" + "{0,1}" * 10],
        cwd=tmp_path / "project",
        env=os.environ | {"TMPDIR": str(scratch), "TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    )
    os.close(terminal)
    shown = bytearray()
    with os.fdopen(screen, "rb", buffering=0) as stream, process:
        until(lambda: shown.extend(stream.read(4096)) or b"0:00:01" in shown, "the progress bar")
        process.send_signal(how)
        with suppress(OSError):  # A terminal that has been closed raises, rather than ends.
            while data := stream.read(4096):
                shown += data
        assert (process.wait(30), process.stdout.read()) == (2, b"")
    assert b"of 1,024" in shown
    assert shown.endswith(b"shaderaudit: interrupted\r\n")
    assert not list(scratch.iterdir())
