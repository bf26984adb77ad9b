"""Runs commands that are no compiles, and holds that the sandbox shows them the real thing."""

import os

import pytest

from tests.support.audits import make_context, with_backends, with_every_backend
from tests.support.recipes import plain_recipe
from workers.executors.executor import RunRequest
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions, second_run

pytestmark = pytest.mark.slow


def opened(context, first):
    return context.executor.open(first, context.sources, context.limits, context.stop)


def run_scripts(context, *scripts, conditions=Conditions(), shown=(), outputs=(), **request):  # noqa: B008
    """Runs each in one sandbox, and gives its ending and the files that it wrote."""
    requests, done = [], []
    for script in scripts:
        steps = ([f"set -e; {step}"] for step in ([script] if isinstance(script, str) else script))
        recipe = plain_recipe(context.toolchains["sh"], *steps, outputs=outputs, shown=shown)
        requests.append(RunRequest(recipe, conditions, **request))
    with FileSpool() as spool, opened(context, requests[0]) as sandbox:
        for each in requests:
            ending, files = sandbox.run(each, 60, spool)
            done.append((ending, {file.path: file.content.read().decode() for file in files}))
    return done


def linked_project(folder, **fields):
    files = {"real/a.h": "a", "deep/er/log": "old\n", "tools/gen": "#!/bin/sh\necho made\n"}
    context = make_context(folder, {**files, "b.h": "b", "c.h": "c"}, **fields)
    (context.sources / "tools/gen").chmod(0o755)
    (context.sources / "inc").symlink_to("real")
    (context.sources / "deep/b.h").symlink_to("../b.h")
    return context


@with_every_backend
def test_scripts_links_and_changes_to_the_sources_work_alike_in_both_runs(tmp_path, backend):
    context = linked_project(tmp_path, backend=backend)
    expected = {
        "tools/gen >> deep/er/log": {"deep/er/log": "old\nmade\n"},
        "echo new > real/a.h; mkdir tools/x; echo y > tools/x/y": {
            "real/a.h": "new\n",
            "tools/x/y": "y\n",
        },
        "[ inc/a.h -ef real/a.h ]; readlink inc deep/b.h > out": {"out": "real\n../b.h\n"},
        "ln -s b.h soft; ln b.h hard; chmod +x c.h": {"soft": "(a link to b.h)", "hard": "b"},
        "ln -s ./b.h a; ln -s real// b": {"a": "(a link to ./b.h)", "b": "(a link to real//)"},
        "cp -p b.h c.h": {"c.h": "b"},
        "cat deep/er/log real/a.h c.h > out": {"out": "old\nac"},
    }
    for conditions in (Conditions(), second_run()):
        done = run_scripts(context, *expected, conditions=conditions)
        assert [(ending.log, files) for ending, files in done] == [
            ("", files) for files in expected.values()
        ]
    assert (context.sources / "deep/er/log").read_text() == "old\n"


@with_every_backend
def test_a_runs_own_files_are_seen_by_it_alone_and_are_not_its_outputs(tmp_path, backend):
    context = make_context(tmp_path, backend=backend)
    shell = context.toolchains["sh"]
    recipe = plain_recipe(shell, ["{ echo */; cat in/*; } > out; true"], outputs=["out"])
    request, seen = RunRequest(recipe, Conditions()), []
    with FileSpool() as spool, opened(context, request) as sandbox:
        for files in ({"in/é": b"\xff\0", "empty/": b""}, {"in/b": b"two"}):
            _, written = sandbox.run(request._replace(files=files), 60, spool)
            seen.append({file.path: file.content.read() for file in written})
    assert seen == [{"out": b"empty/ in/\n\xff\0"}, {"out": b"in/\ntwo"}]


@with_every_backend
def test_a_declared_output_must_be_a_new_and_regular_file(tmp_path, backend):
    context = make_context(tmp_path, {"a.txt": "a", "d/out": "d", "new/out": "old"}, backend)
    tricks = [
        "true",
        "ln -s ../a.txt new/out",
        "ln -s /proc/self/environ new/out",
        "rmdir new; ln -s d new",
        "mkfifo new/out",
        "mkdir new/out",
    ]
    done = run_scripts(context, *tricks, outputs=["new/out"])
    assert [(ending.code, ending.missing, files) for ending, files in done] == [(0, 0, {})] * 6


def test_an_output_is_written_through_a_linked_folder(tmp_path):
    script = "cat inc/a.h > inc/out; [ -f real/out ]"
    [(_, files)] = run_scripts(linked_project(tmp_path), script, outputs=["inc/out"])
    assert files == {"inc/out": "a"}


def test_a_later_step_sees_the_real_date_of_an_output_unless_that_is_pinned(tmp_path):
    context, steps = make_context(tmp_path), ["touch a", "date -r a +%Y > b"]
    [(_, plain)] = run_scripts(context, steps)
    [(_, pinned)] = run_scripts(context, steps, conditions=Conditions(pinned_files=True))
    assert (int(plain["b"]) > 2020, pinned["b"]) == (True, "2000\n")


def test_reads_name_each_link_and_what_it_leads_to(tmp_path):
    script = "cat inc/a.h deep/b.h; ln -s c.h soft; cat soft; [ ! -e inc/none.h ]"
    [(ending, _)] = run_scripts(linked_project(tmp_path), script, watch=True)
    inside = {read.removeprefix("open:") for read in ending.reads if ":/" not in read}
    assert inside - {".", "deep"} == {
        "inc",
        "real/a.h",
        "real/none.h",
        "deep/b.h",
        "b.h",
        "soft",
        "c.h",
    }


def test_a_link_that_is_gone_by_the_end_leaves_the_reads_unknown(tmp_path):
    script = "ln -s b.h soft; cat soft; rm soft; cat none.h"
    [(ending, _)] = run_scripts(linked_project(tmp_path), script, watch=True)
    assert (ending.reads, "open:none.h" in ending.absent) == (None, True)


@with_backends()
def test_a_failed_lookup_is_reported_and_can_then_be_shown(tmp_path, backend):
    (sdk := tmp_path / "sdk").mkdir()
    (sdk / "x.h").write_text("x")
    context = make_context(tmp_path, {"a.h": "a"}, backend)
    script = f"touch $TMPDIR/t own; rm $TMPDIR/t own; cat a.h sub/b.h || cat {sdk}/x.h > out"
    [(ending, _)] = run_scripts(context, script, watch=True)
    missed = {read for read in ending.absent if ":/" not in read or ":/tmp/" in read}
    assert (ending.code, missed) == (1, {"open:sub/b.h", f"open:{sdk}/x.h"})
    [(ending, files)] = run_scripts(context, script, shown=(sdk,), watch=True)
    assert (files, f"open:{sdk}/x.h" in ending.reads) == ({"out": "x"}, True)
    assert os.listdir(sdk) == ["x.h"]  # noqa: PTH208
