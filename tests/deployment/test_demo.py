"""scripts/demo.py, which `make demo` runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import ROOT, dxc_library, newest, tool

pytestmark = pytest.mark.slow


def demo(folder, programs):
    """On a machine that has no sandbox, and only these programs."""
    dxc_library()
    (folder / "bin").mkdir()
    for program in (tool("ldd"), *programs):
        (folder / "bin" / Path(program).name).symlink_to(program)
    env = os.environ | {"PATH": str(folder / "bin"), "SHADERAUDIT_DATABASE_URL": "not the demo's"}
    command = [sys.executable, "-P", ROOT / "scripts" / "demo.py"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_the_demo_finds_the_fault_even_where_there_is_no_sandbox(tmp_path):
    done = demo(tmp_path, [newest("clang")])

    assert done.returncode == 0, done.stderr
    assert "Setting SHADERAUDIT_SANDBOX=none" in done.stderr
    assert "no `serve` is running" not in done.stderr
    report = json.loads((tmp_path / ".demo" / "report.json").read_bytes())
    assert {build["name"]: build["verdict"] for build in report["builds"]} == {
        "tonemap.hlsl": "reproducible",
        "texture_array.hlsl": "nondeterministic",
        "blend.c": "reproducible",
    }
    assert "SHADERAUDIT_HOME=.demo SHADERAUDIT_SANDBOX=none " in done.stdout
    assert f"http://127.0.0.1:8000/jobs/{report['id']}" in done.stdout


def test_the_demo_fails_if_the_service_cannot_do_the_job(tmp_path):
    done = demo(tmp_path, [])

    assert done.returncode == 1
    assert "clang" in done.stderr
    assert "the job did not succeed" in done.stderr
