import subprocess

import pytest

from tests.support.compilers import dxc
from tests.support.tools import newest
from workers.commands.step import explain_failure, read_step
from workers.compilers.families import FAMILIES

SHADER = "float4 main() : SV_Target { return 1; }\n"


def hint(root, files, command):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    words = command.split()
    step = read_step(words, FAMILIES[words[0]], root=root, directory="fx")
    if words[0] == "dxc":
        done = dxc([*step.words[1:], "-Tps_6_0"], root / "fx", check=False)
    else:
        run = [newest("clang"), *step.words[1:]]
        done = subprocess.run(run, cwd=root / "fx", capture_output=True, errors="replace")
    assert done.returncode
    return explain_failure(step, done.stderr, root, "fx")


@pytest.mark.parametrize(
    ("include", "command"),
    [
        (r"lib\\COMMON.h", "dxc x.c -I ../inc"),
        ("../inc/Lib/common.h", "dxc x.c"),
        ("Lib/Common.h", "dxc x.c -I ../INC"),
        ("lib/common.h", "clang -c x.c -I../inc"),
    ],
)
def test_an_include_in_the_wrong_case_is_named(tmp_path, include, command):
    files = {"fx/x.c": f'#include "{include}"\n', "inc/Lib/Common.h": ""}
    said = hint(tmp_path, files, command)
    assert "letter case" in said
    assert "inc/Lib/Common.h" in said


def test_a_source_in_the_wrong_case_is_named(tmp_path):
    assert "on disk is fx/X.hlsl" in hint(tmp_path, {"fx/X.hlsl": SHADER}, "dxc x.hlsl")


@pytest.mark.parametrize("command", ["dxc wide.c", "dxc x.c", "clang -c wide.c", "clang -c x.c"])
def test_a_utf16_source_or_include_is_named(tmp_path, command):
    files = {
        "fx/x.c": '#include "between.h"\n',
        "fx/between.h": '#include "wide.c"\n',
        "fx/wide.c": SHADER.encode("utf-16"),
    }
    assert hint(tmp_path, files, command).startswith("fx/wide.c is UTF-16")


def test_an_include_above_the_root_is_named(tmp_path):
    said = hint(tmp_path / "root", {"fx/x.hlsl": '#include "../../up.h"\n'}, "dxc x.hlsl")
    assert said.startswith("../../up.h is outside the source root")


@pytest.mark.parametrize("source", ["not a shader", '#include "absent.h"\n'])
def test_an_ordinary_error_gets_no_hint(tmp_path, source):
    assert hint(tmp_path, {"fx/x.hlsl": source}, "dxc x.hlsl") is None
