"""Drives the Windows executor itself, with Python as the compiler."""

import inspect
import json
import time

import pytest

from tests.support import recipes
from tests.support.wine import Windows

pytestmark = [pytest.mark.windows, pytest.mark.timeout(1200)]

TASKS = r'''
import json, sys, threading
from pathlib import Path
from workers.compilers.families import FAMILIES
from workers.executors.choose import choose_executor
from workers.executors.executor import Limits, RunRequest
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions, second_run
from workers.stop import StoppedError
from workers.toolchains.toolchain import Toolchain

python = Toolchain("python", FAMILIES["other"], Path(sys.executable))
sources, limits = Path("sources").absolute(), Limits(output=1000)
executor, stop, found = choose_executor(required=False), threading.Event(), {}

class Lister(type(python.family)):
    def listing_flags(self, depfile):
        return (depfile,)

def run(name, code, outputs=(), seconds=600, optional=(), tool=python, env=None,
        conditions=Conditions(), **more):
    recipe = plain_recipe(tool, ["-IS", "-c", code], outputs=outputs, optional=optional, env=env)
    request = RunRequest(recipe, conditions, streamed_step=1, **more)
    with executor.open(request, sources, limits, stop) as sandbox, FileSpool() as spool:
        ending, files = sandbox.run(request, seconds, spool)
        written = {f.path: [f.output, f.content.read().decode()] for f in files}
    found[name] = ending.model_dump() | {"files": written}

run("messy", """import os
open("OUT/a.o", "w").write(open("given.txt").read() + os.environ["MINE"] + os.getcwd())
open("Inc/a.h", "w").write("new"); os.remove("keep.h"); os.mkdir("keep.h")
open(os.environ["TEMP"] + "/left", "w"); print("SHADERAUDIT_HOME" in os.environ)""",
    ["out/a.o", "b.o"], optional=["b.o"], env={"Mine": "+"}, files={"given.txt": b"given"},
    watch=True)
streamed = []
run("next", """import os, sys
print(sorted(os.listdir()), open("inc/a.h").read(), open("keep.h").read(), os.getcwd())
sys.stderr.write("dump")""", ["old.o"], on_stderr=streamed.append)
found["streamed"] = b"".join(streamed).decode()
run("listed", "import sys; [open(p, 'w').write('a.o: inc/a.h') for p in sys.argv[1:]]",
    tool=Toolchain("lister", Lister(), python.path), watch=True)
run("second", "import os, time; print(time.gmtime(os.stat('keep.h').st_mtime).tm_year)",
    conditions=second_run())
run("large", "open('a', 'w').write('x' * 1001)")
run("slow", "import time; time.sleep(9999)", seconds=0.1)
run("parent", """import os, sys
os.spawnl(os.P_NOWAIT, sys.executable, "python", "-IS", "-c", "__import__('time').sleep(9999)")""")
try:
    waits = "import os, time; os.write(2, b'.'); time.sleep(9999)"
    run("stopped", waits, on_stderr=lambda _: stop.set())
except StoppedError:
    found["stopped"] = True
print(json.dumps(found))
'''


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    return Windows(tmp_path_factory.mktemp("windows"))


@pytest.fixture(scope="module")
def runs(windows):
    windows.write({"sources/inc/a.h": "old", "sources/keep.h": "kept", "sources/old.o": "stale"})
    windows.write({"tasks.py": inspect.getsource(recipes) + TASKS})
    done = windows.python("exec(open('tasks.py').read())")
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return json.loads(done.stdout)


def test_every_written_file_comes_back_and_a_task_has_its_own_files_and_variables(runs):
    messy = runs["messy"]
    assert (messy["code"], messy["missing"], messy["log"]) == (0, None, "False\n")
    assert messy["files"].keys() == {"out/a.o", "inc/a.h"}
    assert messy["files"]["out/a.o"][1].startswith("given+")
    assert messy["files"]["inc/a.h"] == [None, "new"]
    assert messy["left_behind"] == ["left"]


def test_an_executable_that_lists_nothing_is_not_watched(runs):
    assert runs["messy"]["reads"] is None
    assert "library" in runs["messy"]["unwatched"]


def test_a_list_of_dependencies_stands_in_for_watching(runs):
    assert {"open:inc/a.h", "list:inc", "list:."} <= {*runs["listed"]["reads"]}


def test_the_second_run_has_other_file_dates_and_says_what_it_lacks(runs):
    assert int(runs["second"]["log"]) > time.gmtime().tm_year
    assert runs["second"]["not_varied"].keys() == {"time", "user", "order"}
    assert runs["second"]["files"] == {}


def test_the_next_run_has_pristine_sources_at_the_same_path_and_no_older_output(runs):
    root = runs["messy"]["files"]["out/a.o"][1].removeprefix("given+")
    assert runs["next"]["log"] == f"['inc', 'keep.h'] old kept {root}\n"
    assert runs["next"]["missing"] == 0


def test_stderr_can_be_streamed(runs):
    assert runs["streamed"] == "dump"


def test_limits_are_named(runs):
    assert (runs["slow"]["limit"], runs["large"]["limit"]) == ("time", "output")


def test_no_process_or_file_outlasts_its_run_and_the_sources_are_untouched(runs, windows):
    assert (runs["parent"]["code"], runs["parent"]["trouble"], runs["stopped"]) == (0, None, True)
    assert not [*windows.temporary.iterdir()]
    assert (windows.folder / "sources/inc/a.h").read_text() == "old"
