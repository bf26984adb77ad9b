"""What makes a pass trustworthy holds through `check` and `submit` alike."""

import pytest

from tests.support.drivers import DRIVERS, Driver
from tests.support.servers import Stack
from tests.support.tools import shaderaudit, tool

FILES = {
    "clock.c": "const char *built = __TIME__;\n",
    "plain.c": "int twice(int x) { return 2 * x; }\n",
    "shaderaudit.toml": """
        diagnosis_seconds = 0
        extra_runs = 0
        ignore_outputs = ["*.su"]
        builds = [
            { command = "clang-16 -c -emit-llvm clock.c" },
            { command = "clang-16 -c plain.c -g -gsplit-dwarf -fstack-usage -ftime-trace" },
        ]
    """,
}


@pytest.mark.parametrize("name", DRIVERS)
def test_the_clock_is_caught_and_what_is_not_compared_is_said(request, tmp_path, name):
    tool("clang-16")
    for file, text in FILES.items():
        (tmp_path / file).write_text(text)
    status, report = Driver(name, request).report("--report", "r.txt", cwd=tmp_path)
    clock, plain = report["builds"]
    assert (status, clock["verdict"], plain["verdict"]) == (1, "nondeterministic", "reproducible")
    assert [output["path"] for output in plain["runs"][0]["outputs"]] == ["plain.o", "plain.dwo"]
    assert plain["not_compared"] == ["plain.json", "plain.su"]
    text = (tmp_path / "r.txt").read_text()
    assert "-ftime-trace" in text
    assert "*.su" in text


def test_a_worker_notices_that_a_compiler_was_replaced(tmp_path):
    def install(text):
        compiler.write_text(f'#!/bin/sh\necho {text} > "$3"\n')
        compiler.chmod(0o755)

    def build():
        job = stack.submit({"builds": [{"command": "packer a.txt -o a.out"}]}, {"a.txt": "a"})
        [result] = stack.wait(job)["builds"]
        return result["verdict"], result["toolchains"][0]["digest"]

    compiler, stack = tmp_path / "packer", Stack(tmp_path)
    install("old")
    added = shaderaudit("toolchain", "add", "packer", compiler, env=stack.env)
    assert added.returncode == 0, added.stderr
    with stack:
        before = build()
        install("new")
        after = build()
    assert (before[0], after[0]) == ("reproducible", "reproducible")
    assert before[1] != after[1]
