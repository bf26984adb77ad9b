import os

import pytest

from app.inputs.job import Overrides
from app.inputs.selection import Tree
from app.inputs.spec.document import SpecError
from tests.support.projects import write
from workers.sources.archive import unpack
from workers.sources.archive import write as pack

COMMAND = ["dxc", "-T", "ps_6_0", "fx/a.hlsl", "-I", "build/generated"]
NEEDED = {
    "fx/a.hlsl": '#include "..\\Shared\\table.txt"\n#define EXTRA "../extra/x.dat"',
    "fx/deeper/b.hlsli": "",
    "build/generated/config.h": "#include <../version>",
    "build/version": "",
    "shared/table.txt": '#include "more.txt"',
    "shared/more.txt": '#include "table.txt"',
    "extra/x.dat": "",
}
UNNEEDED = {
    ".gitignore": "build/",
    "fx/.git/hook.c": "",
    "fx/.env": "",
    "fx/keys.json": "",
    "fx/texture.dds": "",
    "shared/other.h": "",
    "engine/main.cpp": "",
}


def test_the_folders_of_sources_and_include_paths_go_with_what_includes_reach(load):
    selection = load(NEEDED | UNNEEDED, command=COMMAND).selection
    assert selection.files == sorted(NEEDED)
    assert selection.size == sum(map(len, NEEDED.values()))


def test_a_source_at_the_root_does_not_bring_the_whole_tree(load):
    files = {"a.c": '#include "lib/a.h"', "b.h": "", "lib/a.h": "", "lib/b.h": "", "ignore.txt": ""}
    job = load(files, command=["clang", "-c", "a.c", "-fxray-attr-list=ignore.txt"])
    assert job.selection.files == ["a.c", "b.h", "ignore.txt", "lib/a.h"]


def test_an_include_path_in_the_wrong_case_is_taken_so_that_the_failure_can_be_explained(load):
    job = load({"a.c": "", "include/a.h": ""}, command=["clang", "-c", "a.c", "-IInclude"])
    assert job.selection.files == ["a.c", "include/a.h"]


def test_sources_past_the_limit_are_refused_before_they_are_read(load, root):
    os.truncate(write(root, {"a.c": ""}) / "a.c", 5 << 30)
    with pytest.raises(SpecError, match="4 GiB: leave some out with --exclude"):
        load({}, command=["clang", "-c", "a.c"])


def test_the_rule_can_be_widened_and_narrowed(load):
    overrides = Overrides(upload=["engine", "fx/*.json"], exclude=["deeper", "extra/*.dat"])
    files = set(load(NEEDED | UNNEEDED, overrides, command=COMMAND).selection.files)
    assert files - set(NEEDED) == {"engine/main.cpp", "fx/keys.json"}
    assert set(NEEDED) - files == {"fx/deeper/b.hlsli", "extra/x.dat"}


@pytest.mark.parametrize(("pattern", "message"), [("typo", "matches nothing"), ("..", "inside")])
def test_an_upload_pattern_that_cannot_work_is_refused(load, pattern, message):
    with pytest.raises(SpecError, match=message):
        load(NEEDED, Overrides(upload=[pattern]), command=COMMAND)


def test_links_are_followed_inside_the_root_and_out_of_it_only_on_request(load, root):
    write(root, {"fx/a.hlsl": '#include "sdk/sdk.h"', "lib/in.h": "", "../sdk/sdk.h": ""})
    links = {"lib": "../lib", "sdk": "../../sdk", "up": "..", "self": "self", "gone.h": "nowhere"}
    for name, target in links.items():
        (root / "fx" / name).symlink_to(target)
    os.mkfifo(root / "fx" / "pipe.h")

    selection = load({}, command=COMMAND).selection
    assert selection.files == ["fx/a.hlsl", "lib/in.h"]
    assert selection.links == {"fx/lib": "../lib"}
    selection = load({}, Overrides(upload=["fx/sdk"]), command=COMMAND).selection
    assert "fx/sdk/sdk.h" in selection.files
    assert not selection.warnings


def test_an_include_above_the_root_gets_a_warning_with_the_root_to_pass(load, root):
    job = load({"a.c": '#include "../b.h"', "../b.h": ""}, command=["clang", "-c", "a.c"])
    assert job.selection.files == ["a.c"]
    assert f'--root "{root.parent}"' in job.selection.warnings[0]


def test_the_archive_depends_on_names_and_contents_alone(load, root, tmp_path):
    selection = load(NEEDED, command=COMMAND).selection
    pack(selection.entries(), tmp_path / "first", compress=True)
    os.utime(root / "fx/a.hlsl", (1, 1))
    (root / "fx/a.hlsl").chmod(0o600)
    pack(selection.entries(), tmp_path / "second", compress=True)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()

    unpack(tmp_path / "first", tmp_path / "copy")
    assert {name: (tmp_path / "copy" / name).read_text() for name in NEEDED} == NEEDED


def test_like_named_include_folders_cost_no_more_lookups_than_there_are_files(load, monkeypatch):
    looked = []
    real = Tree._named
    monkeypatch.setattr(Tree, "_named", lambda *args: looked.append(1) or real(*args))

    def lookups(count):
        files = {"commands.txt": "\n".join(f"clang -c m{n}/a.c" for n in range(count))}
        for n in range(count):
            files[f"m{n}/a.c"] = f'#include "include/{n}.txt"\n#include "../m{n}/include/b{n}.txt"'
            files |= {f"m{n}/include/{n}.txt": "", f"m{n}/include/b{n}.txt": ""}
        looked.clear()
        assert len(load(files).selection.files) == 3 * count
        return len(looked)

    assert lookups(10) * 11 > lookups(100)


@pytest.mark.parametrize(
    ("flag", "profile"),
    [("-fprofile-use=pgo", "pgo/default.profdata"), ("-fprofile-instr-use", "default.profdata")],
)
def test_a_profile_is_sent_when_only_its_folder_is_named(load, flag, profile):
    job = load({"a.c": "", profile: "", "pgo/keys.json": ""}, command=["clang", "-c", "a.c", flag])
    assert job.selection.files == ["a.c", profile]


def test_the_includes_of_glsl_and_the_imports_of_slang_are_sent(load):
    needed = {
        "a.slang": 'import lib.soft_light;\n__exported import "x/y.slang";\n__include parts.one;',
        "lib/soft-light.slang": "import near;",
        "lib/near.slang-module": "",
        "x/y.slang": "",
        "parts/one.slang": "",
        "a.frag": '#include "common/light.txt"',
        "common/light.txt": "",
    }
    lines = "slangc a.slang -target spirv -o a.spv\nglslangValidator -V a.frag"
    job = load({"commands.txt": lines, "lib/other.slang": "", "a.frag.spv": ""} | needed)
    assert job.selection.files == sorted(needed)


def test_an_include_by_an_absolute_path_brings_its_file_and_keeps_the_root_in_place(load, root):
    files = {"a.c": f'#include "{root}/far/a.h"\n#include "/usr/include/stdio.h"', "far/a.h": ""}
    job = load(files, command=["clang", "-c", "a.c"])
    assert (job.selection.files, job.options.root_at) == (["a.c", "far/a.h"], str(root))
    with pytest.raises(SpecError, match="leave `path` out of --vary"):
        load(files, Overrides(keys={"vary": ["path"]}), command=["clang", "-c", "a.c"])
