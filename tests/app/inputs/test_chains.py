import json

import pytest

from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError
from tests.support.drivers import Driver
from tests.support.projects import write
from tests.support.tools import tool

MAKE = "clang -x c-header -c common.h -o common.h.pch"
USE = "clang -Xclang -include-pch -Xclang common.h.pch -c user.c"


def steps(build):
    return [" ".join(step) for step in build.steps]


@pytest.mark.parametrize("use", [USE, "clang -include common.h -c user.c"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_compile_follows_its_precompiled_header_in_any_order(load, root, use, order):
    entries = [{"directory": str(root), "command": line} for line in (MAKE, use)][::order]
    files = {"common.h": "", "user.c": "", "common.h.pch": "stale"}
    job = load({"compile_commands.json": json.dumps(entries)} | files)
    header, user = job.builds[::order]
    assert (steps(header), steps(user), user.name) == ([MAKE], [MAKE, use], "user.c")
    assert job.selection.files == ["common.h", "user.c"]


@pytest.mark.parametrize("make", ["clang common.h -o common.h.pch", MAKE.replace(" -c", "")])
def test_a_header_is_precompiled_even_without_the_flag_that_stops_a_link(load, make):
    job = load({"commands.txt": f"{make}\n{USE}"})
    assert (steps(job.builds[1]), job.options.skipped) == ([make, USE], [])


def test_flags_reach_the_compile_as_well_as_its_header(load):
    job = load({"commands.txt": f"{MAKE}\n{USE}"}, Overrides(flags=["-g"]))
    assert steps(job.builds[1]) == [f"{MAKE} -g", f"{USE} -g"]


def test_a_header_from_another_directory_is_made_again_by_absolute_paths(load):
    lines = [f"cd lib && {MAKE}", "clang -include-pch lib/common.h.pch -c user.c"]
    job = load({"commands.txt": "\n".join(lines), "lib/common.h.pch": ""})
    assert steps(job.builds[1])[0] == MAKE.replace("common", "/src/lib/common")


def test_a_module_from_another_directory_is_taken_as_it_is_if_it_exists(load):
    lines = "cd lib && clang -c -emit-llvm a.c\nopt lib/a.bc -o b.bc"
    assert len(load({"commands.txt": lines}).builds[1].steps) == 2
    job = load({"commands.txt": lines, "lib/a.bc": ""})
    assert (len(job.builds[1].steps), job.selection.files) == (1, ["lib/a.bc"])


def test_a_file_that_is_written_twice_is_read_from_its_latest_maker(load):
    lines = [f"clang -c -emit-llvm {n}.c -o t.bc\nopt t.bc -o {n}.bc" for n in "ab"]
    last = load({"commands.txt": "\n".join(lines)}).builds[-1]
    assert steps(last) == lines[1].split("\n")


def test_headers_that_need_each_other_are_refused(load):
    lines = [f"clang -include-pch {b}.pch -c {a}.h -o {a}.pch" for a, b in ("ab", "ba")]
    with pytest.raises(SpecError, match="in a circle"):
        load({"commands.txt": "\n".join(lines)})


def test_one_command_for_several_objects_is_a_build_for_each(load):
    job = load({"commands.txt": "clang -c a.c -O2 b.c"})
    assert [*map(steps, job.builds)] == [["clang -c a.c -O2"], ["clang -c -O2 b.c"]]


def test_side_b_compiles_both_a_header_and_its_user_with_the_other_flags(request, root):
    lines = "\n".join(line.replace("clang", tool("clang"), 1) for line in (MAKE, USE))
    write(root, {"commands.txt": lines, "common.h": "int f(void);", "user.c": "int g = N + 0;"})
    args = ["commands.txt", "--only", "user.c", "--flags", "-DN=1", "--against-flags", "-O2"]
    [build] = Driver("check", request).report(*args, cwd=root)[1]["builds"]
    assert ["-DN=1 -O2" in " ".join(words) for words in build["commands_b"]] == [True, True]
    assert build["verdict"] == "different"


def test_a_command_that_also_links_is_audited_whole(load):
    line = "clang a.c b.c x.o -lm -o app"
    recording = {"recorded_root": "/ci", "builds": [{"command": line.split()}]}
    for job in (load({"commands.txt": line}), load({"b.json": json.dumps(recording)})):
        assert [*map(steps, job.builds)] == [[line]]
        assert not job.options.skipped
    assert not load({"commands.txt": "clang --target=amdgcn-amd-amdhsa k.cl"}).options.skipped
