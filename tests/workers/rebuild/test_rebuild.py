"""`shaderaudit rebuild`, on real builds in its real sandbox."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.drivers import Driver
from tests.support.projects import HEAP_OFFSET, write
from tests.support.tools import EXAMPLES, SHADERAUDIT, dxc_library, shaderaudit, tool

pytestmark = pytest.mark.slow

RANDOM = "od -An -N8 -tx8 /dev/urandom"
NO_CAUSES = ("--diagnosis-seconds", "0")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "my game, café", {"a.c": "int a;", "in/1": "1", "in/2": "2"})


@pytest.fixture
def rebuild(folder):
    """Runs a Makefile whose first target needs all the others. Rules are `target: needs; line`."""

    def rebuild(*rules, options=NO_CAUSES, form="json", env=None):
        targets = " ".join(rule.partition(":")[0] for rule in rules)
        write(folder, {"Makefile": "\n".join([f"all: {targets}", *rules, ""])})
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {"CC": tool("clang"), "PATH": path, **(env or {})}
        done = shaderaudit("rebuild", "--format", form, *options, "--", "make", cwd=folder, env=env)
        has_report = form == "json" and done.stdout
        return done.returncode, json.loads(done.stdout) if has_report else done.stdout + done.stderr

    return rebuild


def faults(report):
    """Gives the commands at fault, by the first file of each."""
    assert isinstance(report, dict), report
    return {first_file(b): b for b in report["builds"] if b["verdict"] == "nondeterministic"}


def first_file(build):
    return min(output["path"] for run in build["runs"] for output in run["outputs"])


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def test_a_steady_build_passes_and_changes_no_file_of_the_users(rebuild, folder, tmp_path):
    write(tmp_path, {"outside/kept.txt": "mine"})
    rules = (
        "a.o:; $(CC) -g -c a.c && echo ours > ../outside/kept.txt && rm in/1 && echo x >> in/2",
        "sorted:; t=$$(mktemp) && ls -U in > $$t && sort $$t > $@; ln -s sorted link; mktemp",
        f".ninja_log:; {RANDOM} > $@",
    )
    write(folder, {"Makefile": ""})
    before = contents(tmp_path)
    status, report = rebuild(*rules)
    after = contents(tmp_path)
    del before[folder / "Makefile"], after[folder / "Makefile"]
    assert (status, faults(report), after) == (0, {}, before)
    assert report["coverage"] == {"runs": 2, "files": 5, "records": 1, "ships": []}


def test_the_second_run_is_another_machine_on_a_later_day(rebuild):
    leaks = {
        "date": "date -u +%F",
        "year": "date -u +%Y",
        "host": "uname -n",
        "user": "id -un",
        "pid": "sh -c 'echo $$$$'",
        "order": "ls -U in",
        "file-date": "stat -c %Y a.c",
        "inode": "stat -c %i a.c",
    }
    status, report = rebuild(*(f"{name}:; {line} > $@" for name, line in leaks.items()))
    assert (status, faults(report).keys()) == (1, leaks.keys())


def test_the_second_run_moves_the_heap_by_less_than_a_page(rebuild, folder):
    write(folder, {"offset.c": HEAP_OFFSET})
    subprocess.run([tool("gcc"), "-w", "offset.c", "-o", "offset"], cwd=folder, check=True)
    first, second = set(), set()
    for _ in range(4):
        [build] = rebuild("out:; ./offset > $@")[1]["builds"]
        first.add(build["runs"][0]["digest"])
        second.add(build["runs"][1]["digest"])
    assert len(first) == 1
    assert len(second) > 1


@pytest.mark.parametrize(
    ("line", "factor", "remedy"),
    [
        ("python3 -c 'print(set(\"abcdefghijklm\"))' > $@", "random", "PYTHONHASHSEED"),
        ("find in -type f > $@", "order", "sort"),
        ("gzip -c a.c > $@", "time", "gzip -n"),
        ("echo $(shell date -u +%F) > $@", "time", "date"),
        ("cat $(shell find in -type f) > $@", "order", "sort"),
        ("echo $(shell uname -n) > $@", "user", "host"),
    ],
)
def test_a_fault_gets_its_factor_and_a_remedy(rebuild, line, factor, remedy):
    found = faults(rebuild(f"out:; {line}", "copy: out; cp out $@", options=())[1])
    assert list(found) == ["out"]
    assert found["out"]["diagnosis"]["factors"] == [factor]
    assert remedy in " ".join(found["out"]["diagnosis"]["remedies"])


def test_a_second_fault_behind_the_first_is_found_and_nothing_else_is_blamed(rebuild, folder):
    write(folder, {"b.c": "const char *b = ID __DATE__;", "a.c": "const char *a = ID;"})
    status, report = rebuild(
        f"id.h:; echo '#define ID \"'$$({RANDOM})'\"' > $@",
        "a.o b.o: id.h; $(CC) -include id.h -c $(@:.o=.c)",
        "lib.a: a.o b.o; ar rcD $@ $^",
        'told.txt: id.h; echo "$$(cksum < id.h)" > $@',
        "told.c: id.h; /bin/echo $(shell cksum id.h) > $@",
    )
    found = faults(report)
    assert (status, {name: build["affects"] for name, build in found.items()}) == (
        1,
        {"id.h": ["a.o", "b.o", "lib.a", "told.c", "told.txt"], "b.o": ["lib.a"]},
    )
    assert found["b.o"]["chain"][1:] == ["b.o", "lib.a"]
    assert report["unrepeatable"] == []


def test_repeats_that_share_a_sandbox_each_get_the_second_runs_conditions(rebuild, folder):
    write(folder, {"lib.rs": 'pub const ID: &str = include_str!("id");'})
    leaks = {"order": "ls -U in", "user": "id -un", "host": "uname -n", "year": "date +%Y"}
    lines = {**leaks, "steady": "echo", "steady-too": "echo"}
    status, report = rebuild(
        f"id:; {RANDOM} > $@",
        *(f"{name}: id; (cat id; {line}) > $@" for name, line in lines.items()),
        f"liblib.rlib: id; {tool('rustc')} --crate-type lib lib.rs",
        options=(*NO_CAUSES, "-j1"),
    )
    assert (status, faults(report).keys(), report["unrepeatable"]) == (1, {"id", *leaks}, [])


def test_a_fault_in_a_file_that_the_build_deletes_is_still_named(rebuild):
    rules = f"tmp:; {RANDOM} > $@", "out: tmp; sort tmp > $@\n\trm tmp"
    [build] = faults(rebuild(*rules)[1]).values()
    assert (build["commands"][0][2].split()[0], build["affects"]) == ("od", ["out"])


def test_a_file_that_only_one_run_leaves_is_a_fault(rebuild):
    rule = "out:; touch $@; [ $$(uname -n) != another-host ] || echo > extra"
    [build] = faults(rebuild(rule)[1]).values()
    assert "only B writes extra" in json.dumps(build["comparison"])


def test_commands_that_add_to_one_file_are_blamed_together(rebuild):
    rules = "a:; echo a >> log", f"b: a; {RANDOM} >> log", "log.gz: b; gzip -nk log"
    found = faults(rebuild(*rules)[1])
    assert (list(found), len(found["log"]["commands"])) == (["log"], 2)
    assert found["log"]["affects"] == ["log.gz"]


def test_no_compiler_cache_answers(rebuild, folder, tmp_path):
    write(folder, {"a.c": "const char *a = __DATE__;"})
    env = {"CCACHE_DIR": str(tmp_path / ".cache"), "CCACHE_SLOPPINESS": "time_macros"}
    compile = [tool("ccache"), tool("clang"), "-c", "a.c"]
    subprocess.run(compile, cwd=folder, env=os.environ | env, check=True)
    (folder / "a.o").unlink()
    assert list(faults(rebuild("a.o:; ccache $(CC) -c a.c", env=env)[1])) == ["a.o"]


def test_links_differ_if_their_targets_are_spelt_differently(rebuild):
    rule = 'link:; if [ "$$USER" = someone ]; then ln -s a.c/ $@; else ln -s ./a.c $@; fi'
    status, report = rebuild(rule)
    assert (status, list(faults(report))) == (1, ["link"])


def test_a_link_differs_from_a_file_that_holds_its_targets_name(rebuild):
    rule = 'link:; if [ "$$USER" = someone ]; then ln -s a.c $@; else printf a.c > $@; fi'
    status, report = rebuild(rule)
    assert (status, list(faults(report))) == (1, ["link"])


def test_a_program_with_its_own_allocator_does_not_hang(rebuild, folder):
    write(folder, {"lib.rs": "pub fn f() {}"})
    status, report = rebuild(f"liblib.rlib:; {tool('rustc')} --crate-type lib lib.rs")
    assert (status, [note["subject"] for note in report["not_applied"]]) == (0, ["time"])
    assert "rustc" in report["not_applied"][0]["reason"]


def test_a_pass_names_the_programs_whose_clock_was_not_moved(rebuild, folder):
    write(folder, {"a.c": "int main(void) {}", "plain": "echo"})
    (folder / "plain").chmod(0o755)
    dynamic = "dynamic:; $(CC) a.c -o $@ && ./$@", "script:; ./plain > $@"
    assert rebuild(*dynamic)[1]["not_applied"] == []
    rules = *dynamic, "static:; $(CC) -static a.c -o $@ && ./$@", "bare:; env -i /bin/date +%Y > $@"
    status, report = rebuild(*rules)
    [note] = report["not_applied"]
    assert (status, note["kind"], note["subject"]) == (0, "variation-not-applied", "time")
    assert [name in note["reason"] for name in ("date", "static", "dynamic")] == [True, True, False]
    assert rebuild(*rules, options=("--vary", "time"))[0] == 2


def test_with_the_network_the_clock_moves_too_little_for_certificates_to_expire(rebuild):
    soon = int(time.time()) + 2 * 86_400
    rule = f"out:; [ $$(date +%s) -lt {soon} ] && date -u +%F > $@"
    assert list(faults(rebuild(rule, options=(*NO_CAUSES, "--network"))[1])) == ["out"]
    status, said = rebuild(rule)
    assert (status, "400 days later" in said) == (2, True)


def test_only_a_difference_that_reaches_what_ships_fails(rebuild):
    rules = f"noise:; {RANDOM} > $@", "log: noise; cp noise $@", "game:; cp a.c $@"
    status, report = rebuild(*rules, options=(*NO_CAUSES, "--ships", "game"))
    assert (status, list(faults(report))) == (0, ["noise"])
    assert rebuild(*rules, options=(*NO_CAUSES, "--ships", "log"))[0] == 1
    status, said = rebuild(*rules, options=("--ships", "gmae"))
    assert (status, "leaves no such file" in said) == (2, True)


def test_a_baseline_or_skip_lets_an_old_fault_pass_but_not_a_new_one(rebuild, folder):
    old, new = f"old:; {RANDOM} > $@", f"new:; {RANDOM} > $@"
    write(folder, {"main.json": json.dumps(rebuild(old)[1])})
    status, report = rebuild(old, new, options=(*NO_CAUSES, "--baseline", "main.json"))
    assert (status, {n: b["passed"] for n, b in faults(report).items()}) == (
        1,
        {"old": True, "new": False},
    )
    status, report = rebuild(old, "good:; touch $@", options=("--skip", "old*"))
    assert (status, report["ruled_out"]) == (0, 1)


def test_a_build_that_fails_or_does_nothing_is_trouble(rebuild):
    status, said = rebuild("out:; @echo it broke; false")
    assert (status, "status 2" in said, "it broke" in said) == (2, True, True)
    status, said = rebuild("a.c:")
    assert (status, "up to date" in said) == (2, True)


def test_the_network_needs_the_option(rebuild):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        rule = f'out:; python3 -c "{connect}" && touch $@'
        status, said = rebuild(rule)
        assert (status, "--network" in said) == (2, True)
        assert rebuild(rule, options=("--network",))[0] == 0


def test_ctrl_c_leaves_nothing_behind(folder, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [SHADERAUDIT, "rebuild", "--", "sh", "-c", "echo > began; exec sleep 59.87"]
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE) as process:
        while not any(scratch.rglob("began")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode not in (0, 1)
    assert [*scratch.iterdir()] == []
    assert subprocess.run(["pgrep", "-fx", "sleep 59.87"]).returncode == 1


@pytest.fixture
def signing(tmp_path):
    """Gives a private key, its public key and a path for an attestation."""
    key, public, attestation = (tmp_path / name for name in ("key.pem", "key.pub", "a.jsonl"))
    subprocess.run([tool("openssl"), "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    subprocess.run([tool("openssl"), "pkey", "-in", key, "-pubout", "-out", public], check=True)
    return key, public, attestation


def test_an_attested_link_is_verified_as_one(rebuild, tmp_path, signing):
    key, public, attestation = signing
    assert rebuild("link:; ln -s a.c $@", options=("--attest", attestation, "--key", key))[0] == 0
    link = tmp_path / "link"
    verify = "verify", "--complete", "--key", public, "--attestation", attestation, link
    for target, status in (("a.c", 0), ("a.jsonl", 1)):
        link.symlink_to(target)
        assert shaderaudit(*verify).returncode == status
        link.unlink()
    link.write_text("a.c")
    assert shaderaudit(*verify).returncode == 1


def test_what_ships_is_attested_saved_and_compared(rebuild, folder, tmp_path, signing):
    key, public, attestation = signing
    rules = (
        "a.o:; $(CC) -c a.c",
        "lib.a: a.o; tar -cf $@ --mtime=@0 --owner=0 $^",
        "doc:; cp a.c $@",
    )
    release = tmp_path / "release"
    options = "--attest", attestation, "--key", key, "--save-outputs", release
    assert rebuild(*rules, options=options)[0] == 0

    def verify(*files):
        return shaderaudit(
            "verify", "--complete", "--key", public, "--attestation", attestation, *files
        ).returncode

    assert (verify(release / "lib.a", release / "doc"), verify(release / "lib.a")) == (0, 1)
    assert rebuild(*rules, options=("--shipped-root", release))[0] == 0
    (release / "doc").write_text("stale")
    status, report = rebuild(*rules, options=("--shipped-root", release))
    assert (status, [first_file(b) for b in report["builds"] if not b["passed"]]) == (1, ["doc"])


def test_it_is_published_like_any_job(rebuild, request):
    env = Driver("submit", request).env
    options = (*NO_CAUSES, "--publish", "--branch", "main")
    status, report = rebuild(f"id:; {RANDOM} > $@", "copy: id; cp id $@", options=options, env=env)
    stored = json.loads(shaderaudit("report", "--format", "json", report["id"], env=env).stdout)
    assert (status, faults(stored)["id"]["affects"]) == (1, ["copy"])


def test_the_example_game_has_a_faulty_generator_and_a_flaky_shader_in_its_pack(tmp_path):
    dxc_library()
    game = shutil.copytree(EXAMPLES / "game", tmp_path / "game")
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = shaderaudit(
        "rebuild", "--runs", "4", "--format", "json", "--", "make", cwd=game, env=env
    )
    found = faults(json.loads(done.stdout))
    assert found.keys() == {"slots.h", "shaders.pak"}
    assert found["slots.h"]["chain"] == ["gen.py", "slots.h", "main.o", "viewer"]
    shader = found["shaders.pak"]["diagnosis"]
    assert shader["factors"] == ["heap"]
    assert shader["first_pass"] == "hlsl-dxil-lower-handle-for-lib"
    assert shader["bundle"]


def test_a_compile_at_fault_gets_a_bundle(rebuild, folder, tmp_path):
    write(folder, {"a.c": '#include "gen.h"\nconst char *a = __DATE__;'})
    rules = "gen.h:; echo 'int g;' > $@", "a.o: gen.h; $(CC) -c a.c"
    assert rebuild(*rules, options=("--save", tmp_path / "found"))[0] == 1
    [bundle] = (tmp_path / "found").rglob("bundle.zip")
    assert shaderaudit("replay", bundle).returncode == 1


def test_a_precompiled_header_may_differ_by_its_sources_dates_alone(rebuild, folder):
    rules = "h.pch:; $(CC) -x c-header h.h -o $@", "a.o: h.pch; $(CC) -include-pch h.pch -c a.c"
    write(folder, {"h.h": "int h(void);"})
    assert faults(rebuild(*rules)[1]) == {}
    write(folder, {"h.h": "const char *h = __DATE__;"})
    assert list(faults(rebuild(*rules)[1])) == ["h.pch"]


def test_it_needs_no_privileges_and_leaves_no_folder_behind(folder, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    ordinary = [tool("unshare"), "--map-user=54321", "--map-group=54321"]
    build = "id -u > user; mkdir locked; touch locked/file; chmod 500 locked"
    command = [*ordinary, SHADERAUDIT, "rebuild", "--format", "json", "--", "sh", "-c", build]
    env = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert faults(json.loads(done.stdout))["user"]["diagnosis"]["factors"] == ["user"]
    assert [*scratch.iterdir()] == []


def test_outside_the_folder_only_the_caches_in_home_are_left_out(rebuild, tmp_path):
    rule = f"out:; for f in ../.out ~/.cache; do mkdir -p $$f; {RANDOM} > $$f/x; done"
    report = rebuild(rule, env={"HOME": str(tmp_path / "home")})[1]
    assert (report["coverage"]["files"], report["coverage"]["records"]) == (1, 1)
    assert list(faults(report)) == [f"{tmp_path}/.out/x"]


def test_the_build_gets_the_users_flags_for_make(rebuild):
    rule = f"out:; [ -z '$(MODE)' ] || {RANDOM} > $@; touch $@"
    assert rebuild(rule, env={"MAKEFLAGS": "MODE=release"})[0] == 1


def test_a_temporary_name_in_an_output_is_the_fault_of_who_puts_it_there(rebuild, folder):
    write(folder, {"a.c": "const char *a = __FILE__;"})
    rule = "a.o:; t=$$(mktemp -d); cp a.c $$t; $(CC) -c $$t/a.c"
    status, report = rebuild(rule, options=(*NO_CAUSES, "--fail-on", "code"))
    assert (status, list(faults(report))) == (1, ["a.o"])


def test_a_clean_checkout_is_clean_in_both_runs(rebuild, folder):
    write(folder, {".gitignore": "Makefile"})
    git = [tool("git"), "-c", "user.name=n", "-c", "user.email=n@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)
    status, report = rebuild("out:; git diff-index --quiet HEAD -- && touch $@")
    assert status == 0, report


def test_no_secret_reaches_the_report(rebuild, folder):
    write(folder, {"v.sh": "date +%F"})
    rule = "out:; /bin/echo $(shell sh v.sh $(npm_token)) > $@; : $(npm_token)"
    status, report = rebuild(rule, options=(), env={"npm_token": "correct-horse"})
    assert (status, "$npm_token" in json.dumps(report)) == (1, True)
    assert "correct-horse" not in json.dumps(report)


def test_a_faulty_file_that_a_later_command_rewrites_is_not_what_ships(rebuild):
    rule = f"out:; {RANDOM} > $@\n\tsed -i s/^/x/ $@"
    status, report = rebuild(rule, options=(*NO_CAUSES, "--against-shipped"))
    assert (status, [build["affects"] for build in faults(report).values()]) == (1, [["out"]])


def test_a_command_has_the_name_that_it_has_in_a_recording(rebuild, folder):
    write(folder, {"gen.sh": "echo"})
    rules = "x.h:; sh gen.sh > $@", "a.o b.o:; $(CC) -c a.c -o $@", "lib.a: a.o; ar rcD $@ $^"
    names = {build["name"] for build in rebuild(*rules)[1]["builds"]}
    shaderaudit("record", "-o", "b.json", "--", "make", cwd=folder, env={"CC": tool("clang")})
    listed = shaderaudit("check", "--dry-run", "--format", "json", "b.json", cwd=folder).stdout
    assert names == {build["name"] for build in json.loads(listed)["builds"]}
    assert names == {"x.h (gen.sh)", "a.c -> a.o", "a.c -> b.o", "lib.a (ar)"}


def test_all_variations_leave_the_path_alone(rebuild):
    rules = "where:; pwd > $@", "zone:; date +%z > $@"
    assert list(faults(rebuild(*rules, options=(*NO_CAUSES, "--vary", "all"))[1])) == ["zone"]
    assert rebuild(*rules, options=("--vary", "path"))[0] == 2


@pytest.mark.parametrize("user", [0, 54321])
def test_a_mount_beneath_tmp_leaves_it_writable(folder, user):
    """As an AppImage or a container makes one."""
    with tempfile.TemporaryDirectory(dir="/tmp") as point:
        outer = [tool("unshare"), "--map-root-user", "--mount", "sh", "-ec"]
        script = f'mount -t tmpfs none {point}; echo there > {point}/file; exec "$@"'
        inner = [tool("unshare"), f"--map-user={user}", f"--map-group={user}"] * bool(user)
        build = (
            f"cp {point}/file out; rm $(mktemp -p /tmp); {RANDOM} > $TMPDIR/x; sort $TMPDIR/x > y"
        )
        command = [SHADERAUDIT, "rebuild", "--format", "json", "--", "sh", "-ec", build]
        words = [*outer, script, "sh", *inner, *command]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    [fault] = faults(json.loads(done.stdout)).values()
    assert (fault["affects"], fault["diagnosis"]["factors"]) == (["y"], ["random"])
