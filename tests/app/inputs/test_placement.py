import json
import re
from pathlib import Path

import pytest

from app.client.remote import spec_pieces
from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError
from app.inputs.spec.expand import expand
from app.inputs.spec.parse import parse_json
from workers.model.request import Against


def test_absolute_paths_inside_the_root_are_mapped_and_others_keep_their_spelling(load, root):
    command = ["dxc", f"{root}/a.hlsl", f"-I{root}", "-Fd", f"{root}/pdb/", "-Fo", "./a.dxil"]
    [build] = load({}, command=command).builds
    assert build.steps == (("dxc", "/src/a.hlsl", "-I/src", "-Fd", "/src/pdb/", "-Fo", "./a.dxil"),)


def test_windows_paths_are_mapped_from_the_recorded_root_which_the_refusal_offers(load):
    files = {
        "commands.txt": r'"C:\Kits\DXC.exe" /Tps_6_0 "D:\My Game\fx\a.hlsl" "/Fod:\my game\a.cso"',
        "fx/a.hlsl": "",
    }
    with pytest.raises(SpecError, match='--recorded-root "D:/My Game"'):
        load(files)
    [build] = load(files, recorded_root="D:/My Game").builds
    assert build.steps == (("dxc", "/Tps_6_0", "/src/fx/a.hlsl", "/Fo/src/a.cso"),)


@pytest.mark.parametrize("path", ["../inc", "{parent}/inc"])
def test_a_path_outside_the_root_is_refused_with_the_root_that_would_hold_it(load, root, path):
    command = ["clang", "-c", "a.c", "-I", path.format(parent=root.parent)]
    with pytest.raises(SpecError, match=re.escape(f'pass --root "{root.parent}"')):
        load({}, command=command)
    assert load({}, command=command, root=root.parent).builds[0].directory == root.name


def test_system_headers_and_depfiles_may_lie_outside_the_root(load):
    command = ("clang", "-c", "a.c", "-isystem", "/usr/include", "-MD", "-MF", "/tmp/a.d")
    assert load({}, command=command).builds[0].steps == (command,)


def test_a_manifest_can_put_its_root_above_itself(load, root):
    manifest = 'root = ".."\n[[builds]]\ncommand = "clang -c a.c -I../inc"'
    job = load({"lib/shaderaudit.toml": manifest, "lib/a.c": "", "inc/a.h": ""})
    assert (job.builds[0].directory, job.selection.files) == ("lib", ["inc/a.h", "lib/a.c"])


def test_a_response_file_is_read_here_so_that_its_paths_are_mapped(load, root):
    files = {"a.rsp": f'-T ps_6_0\n"{root}/a.hlsl"\n-D V={{1,2}}', "a.hlsl": ""}
    job = load(files, command=["dxc", f"@{root}/a.rsp"])
    assert job.builds[0].steps == (("dxc", "-T", "ps_6_0", "/src/a.hlsl", "-D", "V={1,2}"),)
    assert job.selection.files == ["a.hlsl"]


def test_a_path_is_a_compiler_only_where_paths_are_taken(load, root):
    files = {"a.toml": '[[builds]]\nsteps = ["bin/clang -c a.c", "C:/sdk/dxc.exe a.hlsl"]'}
    for is_local, compilers in [(True, {"clang": root / "bin/clang"}), (False, {})]:
        job = load(files, is_local=is_local)
        assert (job.builds[0].toolchains, job.compilers) == (("clang", "dxc"), compilers)


def test_a_path_is_told_apart_from_a_toolchain_of_the_same_name(load):
    overrides = Overrides(against=Against(toolchain="dxc"))
    job = load({}, overrides, is_local=True, command=["/opt/new/dxc", "a.hlsl"])
    [build] = job.builds
    assert build.against.toolchain == "dxc"
    assert job.compilers == {build.steps[0][0]: Path("/opt/new/dxc")}
    assert "dxc" not in job.compilers


def test_a_recorded_compiler_that_is_not_here_falls_back_on_its_name_and_says_so(load):
    job = load({"commands.txt": "/opt/gone/clang -c a.c"}, is_local=True)
    assert not job.compilers
    assert "no /opt/gone/clang here" in job.notes[0]


def test_another_toolchain_replaces_only_compilers_of_its_kind(load):
    lines = "clang -c a.c\ndxc a.hlsl -T ps_6_0\nopt b.bc"
    job = load({"commands.txt": lines}, Overrides(toolchain="clang-19"))
    assert [build.steps[0][0] for build in job.builds] == ["clang-19", "dxc", "opt"]


def test_the_service_expands_what_is_sent_into_the_same_builds(load):
    manifest = """
        flags = ["-DV={1,2}"]
        runs = 3
        policy.waivers = [{ reason = "r", link = "https://example.com", expires = 2031-01-01 }]
        [[builds]]
        command = "clang -c é.c -DA={0,1} -O{1,2}"
        directory = "lib"
        against = { toolchain = "clang-19", flags = ["-g"] }
    """
    job = load({"shaderaudit.toml": manifest})
    spec = parse_json("".join(spec_pieces(job)).encode())
    assert len(job.builds) == 4
    assert (expand(spec), spec.options()) == (job.builds, job.options)


@pytest.mark.parametrize("place", ["b.json", "artifacts/b.json"])
def test_a_recording_from_another_machine_finds_its_files_even_if_it_was_moved(load, place):
    build = {"command": ["/gone/clang", "-c", "/ci/job/src/a.c"], "directory": "/ci/job/out"}
    manifest = {"root": ".", "recorded_root": "/ci/job", "builds": [build]}
    job = load({place: json.dumps(manifest), "src/a.c": ""}, is_local=True)
    [build] = job.builds
    assert (build.steps, build.directory) == ((("clang", "-c", "/src/src/a.c"),), "out")
    assert job.selection.files == ["src/a.c"]
