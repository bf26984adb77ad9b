import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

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
    return sorted(" ".join(build["command"][1:]) for build in manifest["builds"])


def by_output(manifest):
    return {min(build["recorded"]["writes"]): build for build in manifest["builds"]}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def reasons(listing):
    return sorted(command["reason"] for command in listing)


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
    assert done.stderr.startswith("err\nRecorded 3 commands")
    builds = by_output(manifest)
    recorded = {name: build.pop("recorded") for name, build in builds.items()}
    assert builds == {
        "b.o": {
            "command": [tool("clang"), "-fno-integrated-cc1", "-c", "b.c"],
            "directory": str(folder),
            "literal": True,
        },
        "copy.c": {
            "command": [tool("cp"), "a.c", "copy.c"],
            "directory": str(folder),
            "literal": True,
            **{key: value for key, value in builds["copy.c"].items() if key == "inherited"},
        },
        "sub/a.o": {
            "command": [tool("clang"), "-DX=a b", "-c", "../a.c"],
            "directory": f"{folder}/sub",
            "literal": True,
            "env": {"SOURCE_DATE_EPOCH": "7"},
        },
    }
    assert recorded["b.o"]["reads"] == {"b.c": sha256(folder / "b.c")}
    assert recorded["b.o"]["writes"] == {"b.o": sha256(folder / "b.o")}
    assert tool("clang") in manifest["machine_reads"][recorded["b.o"]["machine_reads"]]
    assert manifest["skipped"] == []
    assert "hunter2" not in json.dumps(manifest)


GAME = """all: game.tar.gz
slots.h: gen.sh
\tsh gen.sh > $@
%.o: %.c slots.h
\t$(CC) -include slots.h -c $< -o $@
lib.a: a.o b.o
\trm -f $@
\tar qcD $@ $^
\tranlib -D $@
list.txt: lib.a
\tar t lib.a | sort > $@
game.tar.gz: list.txt
\tgzip -n < list.txt > $@
"""


def test_generators_archivers_redirections_and_pipes_are_all_kept(record, folder):
    write(folder, {"Makefile": GAME, "gen.sh": "echo '#define SLOT 1'"})
    builds = by_output(record("make -j2")[1])
    assert builds["slots.h"]["command"] == ["/bin/sh", "-c", f"{tool('sh')} gen.sh > slots.h"]
    assert [step[1:] for step in builds["lib.a"]["steps"]] == [
        ["qcD", "lib.a", "a.o", "b.o"],
        ["-D", "lib.a"],
    ]
    assert builds["list.txt"]["command"] == ["/bin/sh", "-c", "ar t lib.a | sort > list.txt"]
    assert builds["game.tar.gz"]["command"][2].endswith("gzip -n < list.txt > game.tar.gz")
    assert builds["a.o"]["recorded"]["reads"].keys() == {"a.c", "slots.h"}
    assert [name for name, build in builds.items() if build["recorded"]["final"]] == ["game.tar.gz"]


@pytest.mark.parametrize(
    ("old", "new", "at_fault"),
    [
        ("", "", None),
        ("sh gen.sh", "sh gen.sh $$$$ | sed s/1/$$$$/", "slots.h"),
        ("gzip -n < list.txt", "gzip -c list.txt", "game.tar.gz"),
        ("ranlib -D", "ranlib -U", "lib.a"),
    ],
)
def test_check_fails_at_the_command_with_the_fault(record, folder, old, new, at_fault):
    write(folder, {"Makefile": GAME.replace(old, new), "gen.sh": "echo '#define SLOT 1'"})
    record("make -j2")
    arguments = ["--format", "json", "--diagnosis-seconds", "0", "--extra-runs", "0", "b.json"]
    done = shaderaudit("check", *arguments, cwd=folder)
    report = json.loads(done.stdout)
    blamed = [b["runs"][0]["outputs"][-1]["path"] for b in report["builds"] if not b["passed"]]
    assert (done.returncode, blamed) == ((1, [at_fault]) if at_fault else (0, []))
    assert len(report["builds"]) == 6
    assert all(build["runs"][0]["recorded"] for build in report["builds"] if build["passed"])


def test_commands_that_add_to_one_file_at_once_are_left_to_rebuild(record, folder):
    for name in ("one", "two"):
        os.mkfifo(folder / name)
    script = """sh -c 'read x < one; echo a >> log; echo > two' &
        sh -c 'echo b >> log; echo > one; read x < two'; wait"""
    manifest = record(f"{script}; $CC -c a.c")[1]
    assert commands(manifest) == ["-c a.c"]
    assert reasons(manifest["unrepeatable"]) == ["several commands wrote to one file"]


def test_a_probe_is_told_by_what_it_leaves_and_not_by_its_name(record, folder):
    write(folder, {"conftest.c": "int c;", "bad.c": "int"})
    script = """mkdir -p ShowIncome CMakeFiles/3d.dir; $CC -c conftest.c
        $CC -c a.c -o ShowIncome/a.o; $CC -c a.c -o CMakeFiles/3d.dir/a.o
        $CC -c bad.c 2>/dev/null; $CC -c b.c -o try.o; rm try.o"""
    manifest = record(script)[1]
    assert commands(manifest) == [
        "-c a.c -o CMakeFiles/3d.dir/a.o",
        "-c a.c -o ShowIncome/a.o",
        "-c conftest.c",
    ]
    assert manifest["skipped"] == []


def test_no_inherited_value_is_written(record, folder):
    executable(folder / "gen", 'echo "$FLAVOUR" > $1')
    manifest = record(
        'COPY="x$API_TOKEN" OWN=1 ./gen one.txt; ./gen two.txt "$API_TOKEN"; $CC -c a.c',
        API_TOKEN="correct horse",
        FLAVOUR="strawberry",
        SOURCE_DATE_EPOCH="123456789",
    )[1]
    builds = by_output(manifest)
    assert builds["one.txt"]["env"] == {"OWN": "1"}
    assert "FLAVOUR" in builds["one.txt"]["inherited"]
    assert builds["a.o"]["inherited"] == ["SOURCE_DATE_EPOCH"]
    assert manifest["unrepeatable"] == [
        {"command": "./gen two.txt '$API_TOKEN'", "reason": "its words hold a secret"}
    ]
    assert not any(text in json.dumps(manifest) for text in ("horse", "strawberry", "123456789"))


@pytest.mark.parametrize("name", ["API_KEY_PROD", "DB_PASS", "npm_token"])
def test_a_secret_reaches_no_recording_through_a_response_file_or_a_cache(record, name):
    script = f"""echo -DT=${name} > a.rsp; $CC @a.rsp -c a.c; rm a.rsp
        ccache $CC -DT=${name} -c b.c; cp a.c c.c"""
    manifest = record(script, **{name: "correct-horse"})[1]
    assert reasons(manifest["skipped"]) == ["its words hold a secret"] * 2
    assert "correct-horse" not in json.dumps(manifest)


def test_an_output_that_only_looks_like_a_cache_is_recorded(record, folder):
    write(folder, {"m.py": "", "release/incremental/keep": ""})
    manifest = record(f"{sys.executable} -m compileall -q m.py; cp a.c release/incremental/patch")[
        1
    ]
    assert [name.partition("/")[0] for name in by_output(manifest)] == ["__pycache__", "release"]


def test_a_generator_is_kept_when_python_renews_its_cache_of_a_module(record, folder):
    write(folder, {"gen.py": "import m", "m.py": "print(1)"})
    script = f"{sys.executable} gen.py > out"
    record(script, PYTHONDONTWRITEBYTECODE="")
    write(folder, {"m.py": "print(22)"})
    manifest = record(f"{script}; cp a.c c.c", PYTHONDONTWRITEBYTECODE="")[1]
    assert by_output(manifest)["out"]["recorded"]["reads"].keys() == {"gen.py", "m.py"}


def test_a_script_that_edits_an_output_in_place_is_not_taken_for_one_command(record):
    builds = by_output(record("$CC -c a.c; ld -r a.o -o app; strip app")[1])
    assert builds.keys() == {"a.o", "app"}
    assert [step[1:] for step in builds["app"]["steps"]] == [["-r", "a.o", "-o", "app"], ["app"]]


def test_a_download_is_an_input(record, folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.c"
        fetch = f"from urllib.request import *; urlretrieve('{address}', 'got.c')"
        manifest = record(f'{sys.executable} -c "{fetch}"; $CC -c got.c', no_proxy="127.0.0.1")[1]
    assert commands(manifest) == ["-c got.c"]
    assert manifest["unrepeatable"] == [
        {"command": sys.executable, "reason": "it uses the network, so its files count as inputs"}
    ]
    assert manifest["builds"][0]["recorded"]["reads"] == {"got.c": sha256(folder / "a.c")}


def test_the_compiler_is_found_behind_wrappers_links_and_a_cache(record, folder):
    name = os.path.basename(tool("clang"))  # noqa: PTH119
    executable(folder / "bin/wrap", '$CC -DWRAPPED "$@"')
    executable(folder / "bin/clang", 'exec $CC -DALIKE "$@"')
    (folder / "bin/cc").symlink_to(tool("clang"))
    (folder / "cached").mkdir()
    (folder / "cached" / name).symlink_to(tool("ccache"))
    script = f"""bin/wrap -c a.c -o 1; bin/clang -c a.c -o 2; timeout 100 bin/cc -DLINK -c a.c -o 3
        ccache {name} -DCACHE -c a.c -o 4; PATH="$PWD/cached:$PATH" {name} -DMASK -c a.c -o 5"""
    missed, hit = record(script)[1], record(script)[1]
    flags = {"ALIKE": 2, "CACHE": 4, "LINK": 3, "MASK": 5, "WRAPPED": 1}
    assert commands(missed) == [f"-D{flag} -c a.c -o {n}" for flag, n in flags.items()]
    assert {build["command"][0] for build in missed["builds"]} == {
        tool("clang"),
        f"{folder}/bin/cc",
    }
    # What a cache answered is no run of the compiler.
    assert [b["command"][1] for b in hit["builds"] if "recorded" not in b] == ["-DCACHE", "-DMASK"]
    assert (hit, hit["skipped"]) == (missed, [])


def test_what_cannot_be_repeated_is_listed_with_the_reason(record, folder):
    write(folder, {"t.c": "int t;", "g.c": "int g;", "log": "old\n"})
    recipe = [
        "$(CC) -c a.c",
        "$(CC) -c t.c",
        "rm t.c",
        "$(CC) -c g.c",
        "echo 'long g;' > g.c",
        "echo new >> log",
        "$(file > own.txt,text)",
        "exit 3",
    ]
    write(folder, {"Makefile": "all:\n\t" + "\n\t".join(recipe)})
    done, manifest = record("exec make")
    assert (done.returncode, list(by_output(manifest))) == (2, ["a.o", "g.c"])
    assert reasons(manifest["skipped"]) == [
        "it ended with status 2, so the commands that it did not reach are missing",
        "the build changed g.c afterwards",
        "the build deleted t.c afterwards",
    ]
    assert reasons(manifest["unrepeatable"]) == [
        "it is a build system's own work",
        "the build changed log afterwards",
    ]


def test_a_compile_is_kept_though_its_object_only_feeds_what_cannot_be_repeated(record, folder):
    write(folder, {"Makefile": "all:\n\t$(CC) -c a.c\n\t-cat a.o absent > out\n\trm a.o"})
    manifest = record("exec make")[1]
    assert commands(manifest) == ["-c a.c"]
    assert reasons(manifest["unrepeatable"]) == ["it failed in the build"]


def test_any_compiler_is_kept_whole_even_under_one_driver(record, folder):
    write(folder, {"jobs": f"{tool('gcc')} -c b.c\n{tool('clang')} -c a.c\n"})
    manifest = record("xargs -E end.c -a jobs -L1 env")[1]
    assert (commands(manifest), manifest["skipped"]) == (["-c a.c", "-c b.c"], [])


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_build_that_is_cut_short_keeps_its_status_and_the_earlier_recording(folder, number):
    write(folder, {"b.json": "earlier"})
    build = ["sh", "-c", f"{tool('clang')} -c a.c; echo; read line"]
    command = [SHADERAUDIT, "record", "-o", "b.json", "--", *build]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # Tests that run in the background have inherited the order to ignore Ctrl-C.
    command = [tool("env"), "--default-signal=INT", *command]
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as process:
        process.stdout.readline()
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(60) == 128 + number
        assert b"cut short" in process.stderr.read()
    assert (folder / "b.json").read_text() == "earlier"


def test_a_link_that_changes_a_compilers_options_is_not_taken_for_it(record, folder):
    (folder / "clang-cl").symlink_to(tool("clang"))
    manifest = record("./clang-cl /c a.c; $CC -c b.c")[1]
    assert [build["command"][0] for build in manifest["builds"]] == [
        f"{folder}/clang-cl",
        tool("clang"),
    ]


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
    assert (len(manifest["builds"]), manifest["skipped"]) == (3, [])
    moved = folder.rename(folder.with_name("moved"))
    status, report = Driver(name, request).report("b.json", "--strict", cwd=moved)
    builds = report["builds"]
    assert status == 0, [build["message"] for build in builds]
    names = {build["name"] for build in builds}
    assert names >= {"out/CMakeFiles/p.dir/cmake_pch.h.c", "src/a.c"}
    # The service has no toolchain for the shell that archives the library.
    assert len(builds) == 2 + (name == "check")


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

        assert builds("b.json")[0]["commands"] == [["house", "-c", "a.c"]]
        listed = builds("commands.txt", "--dry-run", "--toolchain", "house")
        assert [build["steps"][0][0] for build in listed] == ["house", "house", "dxc"]
