import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.servers import Stack
from tests.support.tools import SHADERAUDIT, shaderaudit, tool

pytestmark = pytest.mark.slow

SOURCES = {"a.c": "int a;", "b.c": "int b;"}


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "my café", SOURCES)


@pytest.fixture
def record(folder, tmp_path):
    """Records a shell script in which $CC is clang, and gives the process and the manifest."""

    def record(script, **env):
        env |= {"CC": tool("clang"), "CCACHE_DIR": str(tmp_path / "cache")}
        env |= {"SHADERAUDIT_HOME": str(tmp_path / "home")}
        done = shaderaudit("record", "-o", "b.json", "--", "sh", "-c", script, cwd=folder, env=env)
        manifest = folder / "b.json"
        return done, json.loads(manifest.read_text()) if manifest.exists() else None

    return record


def commands(manifest):
    return [" ".join(build["command"][1:]) for build in manifest["builds"]]


def executable(path, text):
    write(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


def test_each_compile_is_recorded_once_with_its_directory_variables_and_responses(record, folder):
    done, manifest = record(
        """echo out; echo err >&2; $CC --version >/dev/null; $CC -MM a.c >/dev/null
        $CC -fno-integrated-cc1 -c b.c; $CC -fno-integrated-cc1 -c b.c; cp a.c copy.c
        mkdir sub; cd sub; echo '-DX="a b" ' \\"@$PWD/more.rsp\\" > x.rsp
        echo '-c ../a.c' > more.rsp
        env SOURCE_DATE_EPOCH=7 $CC @"$PWD/x.rsp"; rm *.rsp""",
        DEPLOY_TOKEN="hunter2",
    )
    assert (done.returncode, done.stdout) == (0, "out\n")
    assert done.stderr.startswith("err\nRecorded 2 compiles")
    assert manifest["builds"] == [
        {
            "command": [tool("clang"), "-DX=a b", "-c", "../a.c"],
            "directory": f"{folder}/sub",
            "literal": True,
            "env": {"SOURCE_DATE_EPOCH": "7"},
        },
        {
            "command": [tool("clang"), "-fno-integrated-cc1", "-c", "b.c"],
            "directory": str(folder),
            "literal": True,
        },
    ]
    assert manifest["skipped"] == []
    assert "hunter2" not in json.dumps(manifest)


def test_the_compiler_is_found_behind_wrappers_links_and_a_cache(record, folder):
    name = os.path.basename(tool("clang"))  # noqa: PTH119
    executable(folder / "bin/wrap", '$CC -DWRAPPED "$@"')
    executable(folder / "bin/clang", 'exec $CC -DALIKE "$@"')
    (folder / "bin/cc").symlink_to(tool("clang"))
    (folder / "cached").mkdir()
    (folder / "cached" / name).symlink_to(tool("ccache"))
    script = f"""bin/wrap -c a.c; bin/clang -c a.c; timeout 100 bin/cc -DLINK -c a.c
        ccache {name} -DCACHE -c a.c; PATH="$PWD/cached:$PATH" {name} -DMASK -c a.c"""
    missed, hit = record(script)[1], record(script)[1]
    flags = ["ALIKE", "CACHE", "LINK", "MASK", "WRAPPED"]
    assert commands(missed) == [f"-D{flag} -c a.c" for flag in flags]
    assert {build["command"][0] for build in missed["builds"]} == {tool("clang")}
    assert (hit, hit["skipped"]) == (missed, [])


def test_what_cannot_be_repeated_is_skipped_with_the_reason(record, folder):
    executable(folder / "driver", f"{tool('gcc')} -c $1")
    done, manifest = record(
        """$CC -c a.c; ./driver b.c; echo 'int p;' | $CC -x c -c - -o p.o
        echo 'int t;' > t.c; $CC -c t.c; rm t.c
        echo 'int g;' > g.c; $CC -c g.c -o 1.o; echo 'long g;' > g.c; $CC -c g.c -o 2.o; exit 3"""
    )
    assert (done.returncode, commands(manifest)) == (3, ["-c a.c", "-c g.c -o 2.o"])
    assert sorted(skipped["reason"] for skipped in manifest["skipped"]) == [
        "gcc is neither a known compiler nor a registered toolchain",
        "it ended with status 3, so the compiles that it did not reach are missing",
        "its source came through a pipe",
        "the build changed g.c afterwards",
        "the build deleted t.c afterwards",
    ]


def test_an_unknown_compiler_is_skipped_even_beside_a_known_one_under_one_driver(record, folder):
    write(folder, {"jobs": f"{tool('gcc')} -c b.c\n{tool('clang')} -c a.c\n"})
    manifest = record("xargs -E end.c -a jobs -L1 env")[1]
    assert commands(manifest) == ["-c a.c"]
    assert [skipped["command"] for skipped in manifest["skipped"]] == [f"{tool('gcc')} -c b.c"]


def test_a_build_that_compiles_nothing_is_said_to_be_up_to_date(record, folder):
    write(folder, {"b.json": '"earlier"'})
    done, manifest = record("true")
    assert (done.returncode, manifest) == (0, "earlier")
    assert "probably up to date" in done.stderr


def test_bad_use_is_refused_before_the_build_runs(folder):
    done = shaderaudit("record", "-o", "a.c/b.json", "--", "touch", "ran", cwd=folder)
    assert (done.returncode, (folder / "ran").exists()) == (2, False)
    done = shaderaudit("record", "-o", "b.json", "--", "no-such-tool", cwd=folder)
    assert (done.returncode, done.stderr.strip()) == (2, "shaderaudit: no-such-tool is not found")


def test_a_server_that_outlives_the_build_can_still_start_programs(record, folder):
    for name in ("go", "done"):
        os.mkfifo(folder / name)
    record("(read x < go; /bin/echo alive > done) >/dev/null 2>&1 &")
    (folder / "go").write_text("\n")
    assert (folder / "done").read_text() == "alive\n"


def test_a_signal_reaches_the_build_whose_status_is_kept(folder):
    build = [sys.executable, "-c", "print(flush=True); input()"]
    command = [SHADERAUDIT, "record", "-o", "b.json", "--", *build]
    with subprocess.Popen(command, cwd=folder, stdin=-1, stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM


def test_a_link_that_changes_a_compilers_options_is_not_taken_for_it(record, folder):
    (folder / "clang-cl").symlink_to(tool("clang"))
    manifest = record("./clang-cl /c a.c; $CC -c b.c a.c")[1]
    assert commands(manifest) == ["-c b.c a.c"]
    assert [skipped["reason"].split()[0] for skipped in manifest["skipped"]] == ["clang-cl"]


CMAKE = """cmake_minimum_required(VERSION 3.16)
project(p C)
add_library(p STATIC src/a.c)
target_precompile_headers(p PRIVATE include/common.h)
"""


@pytest.mark.parametrize("name", DRIVERS)
def test_a_cmake_project_with_a_precompiled_header_is_audited_even_after_a_move(
    record, folder, name, request
):
    source = "int a(void) { return twice(2); }"
    header = "static inline int twice(int v) { return 2 * v; }"
    write(folder, {"CMakeLists.txt": CMAKE, "src/a.c": source, "include/common.h": header})
    done, manifest = record(f"{tool('cmake')} -B out -G Ninja && cmake --build out")
    assert done.returncode == 0, done.stderr
    assert (len(manifest["builds"]), manifest["skipped"]) == (2, [])
    moved = folder.rename(folder.with_name("moved"))
    status, report = Driver(name, request).report("b.json", "--strict", cwd=moved)
    builds = report["builds"]
    assert status == 0, [build["message"] for build in builds]
    assert [(build["name"], len(build["commands"])) for build in builds] == [
        ("out/CMakeFiles/p.dir/cmake_pch.h.c", 1),
        ("src/a.c", 2),
    ]


def test_a_compiler_that_only_the_service_has_registered_is_recorded_and_audited(folder, tmp_path):
    """Its family, which only the service knows, keeps `--toolchain` from replacing the others."""
    home = {"SHADERAUDIT_HOME": str(tmp_path / "service" / "home")}
    assert shaderaudit("toolchain", "add", "house", tool("clang"), env=home).returncode == 0
    executable(folder / "house", f'exec {tool("clang")} -DUNSEEN "$@"')
    script = ["--compiler", "house", "--", "./house", "-c", "a.c"]
    assert shaderaudit("record", "-o", "b.json", *script, cwd=folder).returncode == 0
    write(folder, {"commands.txt": "house -c a.c\nclang -c b.c\ndxc -T ps_6_0 a.hlsl"})
    with Stack(tmp_path / "service") as stack:
        env = {"SHADERAUDIT_URL": stack.url, "SHADERAUDIT_TOKEN": stack.token()}

        def builds(*args):
            done = shaderaudit("submit", "--format", "json", *args, cwd=folder, env=env)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["builds"]

        assert builds("b.json")[0]["commands"] == [["house", "-c", "a.c", "-o", "a.o"]]
        listed = builds("commands.txt", "--dry-run", "--toolchain", "house")
        assert [build["steps"][0][0] for build in listed] == ["house", "house", "dxc"]
