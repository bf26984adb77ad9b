import json
import shutil
from pathlib import Path

import pytest

from app.client.remote import spec_pieces
from app.inputs.catalog import Catalog, CatalogEntry
from app.inputs.job import Overrides
from app.inputs.recorded import action_names
from app.inputs.spec.document import SpecError
from app.inputs.spec.expand import expand
from app.inputs.spec.parse import parse_json
from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.tools import shaderaudit, tool
from workers.commands.step import read_steps
from workers.compilers.families import FAMILIES

DIGEST = "0" * 64


def action(line, reads="", writes="", **keys):
    run = {"reads": reads.split(), "writes": writes.split()}
    recorded = {kind: dict.fromkeys(paths, DIGEST) for kind, paths in run.items()}
    words = line.split() if isinstance(line, str) else line
    return {"command": words, "directory": "/ci", "literal": True, "recorded": recorded, **keys}


@pytest.fixture
def load_recording(load):
    def load_recording(*actions, overrides=None, is_local=True, **source):
        recording = json.dumps({"recorded_root": "/ci", "builds": actions})
        files = {"b.json": recording, "a.c": "", ".config": "", "unread.h": "", "gen": ""}
        return load(files, overrides, is_local, **source)

    return load_recording


@pytest.fixture
def actions():
    return [
        action("/ci/gen -o /dev/null {a,b}", "gen .config", "gen/x.h"),
        action(f"{tool('clang-16')} -MD -I/opt/x -c /ci/a.c", "a.c gen/x.h", "a.o a.d"),
        action(f"{shutil.which('ar')} rc lib/a.a a.o", "a.o", "lib/a.a"),
        action(["/bin/sh", "-c", "cat /ci/a.o | gzip > z"], "a.o", "z"),
    ]


def test_every_action_keeps_its_words_and_is_named_by_what_it_does(load_recording, actions):
    job = load_recording(*actions)
    assert [b.name for b in job.builds] == [
        "gen/x.h (gen)",
        "a.c",
        "lib/a.a (ar)",
        "z (cat | gzip)",
    ]
    assert [b.steps[0][0] for b in job.builds] == ["env", "clang-16", "ar", "sh"]
    assert job.builds[0].steps == (("env", *actions[0]["command"]),)
    assert [[*b.steps[0][1:]] for b in job.builds[1:]] == [a["command"][1:] for a in actions[1:]]
    assert all(build.recorded and build.written_at == "/ci" for build in job.builds)
    assert job.options.root_at == "/ci"
    assert job.selection.files == [".config", "a.c", "gen"]
    assert {"env", "clang-16", "ar", "sh"} <= job.toolchains.keys()


def test_a_step_is_annotated_and_never_rewritten(load_recording, actions, root):
    _, compile, archive, pipe = load_recording(*actions).builds

    def step(build, family):
        return read_steps(build, build.steps, [FAMILIES[family]], root=root, directory=".")[0]

    assert step(compile, "clang").words == compile.steps[0]
    assert step(compile, "clang").outputs[0][:2] == ("object", "/src/a.o")
    assert step(archive, "other").inputs == ("a.o",), "an old archive must not be added to"
    assert step(pipe, "other").at("/other") == ["sh", "-c", "cat /other/a.o | gzip > z"]


def test_a_script_is_named_and_ruled_out_by_its_own_name(load_recording, actions):
    actions.append(action(["/bin/sh", "-c", "/usr/bin/python3 -B tools/ids.py > id.h"], "", "id.h"))
    assert load_recording(*actions).builds[-1].name == "id.h (ids.py)"
    for pattern in ("ids.py", "python3"):
        job = load_recording(*actions, overrides=Overrides(skip=[pattern]))
        assert job.not_chosen == {"id.h (ids.py)"}


def test_rebuild_gives_actions_the_names_that_a_recording_does(load_recording, actions):
    actions.append(action(f"{tool('clang-16')} -c /ci/a.c -o b.o", "a.c", "b.o"))
    given = [(each["command"], ".", each["recorded"]["writes"]) for each in actions]
    names = action_names([*given, (["/bin/true"], ".", [])], Path("/ci"), Catalog())
    assert names == [*(build.name for build in load_recording(*actions).builds), "true (true)"]
    assert names[1] == "a.c -> a.o"


def test_names_do_not_depend_on_the_order_of_a_parallel_build(load_recording):
    twins = [action(f"clang -c a.c -o {o}", "a.c", o) for o in ("static/a.o", "shared/a.o")]
    for order in (twins, twins[::-1]):
        job = load_recording(*order, is_local=False)
        names = {build.name: build.steps[0][-1] for build in job.builds}
        assert names == {f"a.c -> {o}": o for o in ("static/a.o", "shared/a.o")}


def test_flags_go_to_compiles_only_whose_recorded_runs_then_do_not_count(load_recording, actions):
    job = load_recording(*actions, overrides=Overrides(flags=["-g"]))
    assert ["-g" in build.steps[0] for build in job.builds] == [False, True, False, False]
    assert [not build.recorded for build in job.builds] == [False, True, False, False]
    assert "a.c" in job.selection.files


def test_submit_sends_what_the_workers_can_run_and_counts_the_rest(load_recording, actions):
    workers = Catalog(lambda: [CatalogEntry("clang-16", FAMILIES["clang"]), CatalogEntry("sh")])
    job = load_recording(*actions, is_local=False, catalog=workers)
    assert [build.steps[0][0] for build in job.builds] == ["clang-16", "sh"]
    assert (job.options.unrepeatable_count, job.options.skipped_count) == (2, 0)
    assert expand(parse_json("".join(spec_pieces(job)).encode())) == job.builds


def test_a_program_that_this_machine_lacks_is_trouble_until_it_is_ruled_out(
    load_recording, actions
):
    actions.append(action("/opt/gone/cooker a.c", "a.c", "a.pak"))
    assert load_recording(*actions).options.skipped_count == 1
    job = load_recording(*actions, overrides=Overrides(skip=["cooker", "gen", "lib/*"]))
    assert (job.options.skipped_count, job.options.ruled_out) == (0, 3)
    assert job.not_chosen == {"gen/x.h (gen)", "lib/a.a (ar)"}


def test_inherited_variables_and_outside_files_are_this_machines(
    load_recording, tmp_path, monkeypatch
):
    sdk = write(tmp_path / "sdk", {"tool": "", "unread": ""})
    monkeypatch.setenv("PATH", f"{tmp_path}/unused:{sdk}:/usr/bin:/bin")
    monkeypatch.setenv("STAMP", "now")
    monkeypatch.setenv("SECRET", "kept")
    reads = f"{sdk}/tool /usr/include/stdio.h /etc/passwd"
    one = action("/bin/sh -c tool", reads, "z", env={"A": "1"}, inherited=["STAMP", "UNSET"])
    job = load_recording(one)
    assert job.builds[0].env == {"A": "1", "STAMP": "now", "PATH": f"{sdk}:/usr/bin:/bin"}
    assert job.toolchains["sh"].shown == (sdk,)


def test_reads_outside_the_root_are_listed_once_for_many_actions(load):
    def job(index):
        one = action("clang -c a.c", "a.c", "a.o")
        one["recorded"]["machine_reads"] = index
        shared = [{"/usr/include/stdio.h": DIGEST}]
        text = json.dumps({"recorded_root": "/ci", "machine_reads": shared, "builds": [one]})
        return load({"b.json": text})

    assert [*job(0).builds[0].recorded.reads] == ["a.c", "/usr/include/stdio.h"]
    for index in (1, -1, "0", None):
        with pytest.raises(SpecError, match="record the build again"):
            job(index)


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_real_recording_is_repeated_as_far_as_the_programs_are_there(root, driver, request):
    tool("clang-16")
    files = {"a.c": "int main(void) { return 0; }", "stamp": "#!/bin/sh\ndate +%N > $1\n"}
    (write(root, files) / "stamp").chmod(0o755)
    build = 'clang-16 -g -MD -c "$PWD/a.c" && clang-16 a.o -o app && ./stamp id.h'
    assert shaderaudit("record", "-o", "b.json", "--", "sh", "-c", build, cwd=root).returncode == 0
    quick = ("--diagnosis-seconds", 0, "--extra-runs", 0)
    _, report = Driver(driver, request).report(*quick, "b.json", cwd=root)
    expected = {"a.c": "reproducible", "app (clang-16)": "reproducible"}
    expected |= {"id.h (date)": "nondeterministic"} if driver == "check" else {}
    found = {build["name"]: build["verdict"] for build in report["builds"]}
    assert found == expected, [(b["message"], b["runs"][-1]["log"]) for b in report["builds"]]
    assert report["unrepeatable_count"] == (driver == "submit")
