import json
import shutil
import zipfile

import pytest

from tests.support.tools import EXAMPLES, PAIRS, dxc_library, newest, shaderaudit

pytestmark = pytest.mark.slow


def bundle_of(folder, source, command):
    """As a user gets it, with the sources gone afterwards."""
    (project := folder / "project").mkdir()
    shutil.copy(source, project)
    done = shaderaudit(
        "check", "--save", folder, "--runs", "20", "--", *command.split(), cwd=project
    )
    assert done.returncode == 1, done.stderr
    shutil.rmtree(project)
    return next(folder.rglob("bundle.zip"))


@pytest.fixture(scope="module")
def shader_bundle(tmp_path_factory):
    command = "dxc -T ps_6_6 -E main -Zi -Qembed_debug texture_array.hlsl"
    return bundle_of(tmp_path_factory.mktemp("shader"), EXAMPLES / "texture_array.hlsl", command)


def edited(bundle, target, members=None, **changes):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(target, "w") as new:
        manifest = json.dumps(json.loads(old.read("bundle.json")) | changes)
        files = {name: old.read(name) for name in old.namelist()} | {"bundle.json": manifest}
        for name, content in (files | (members or {})).items():
            new.writestr(name, content)
    return target


def test_both_outputs_come_back_from_another_folder_and_another_copy_of_the_compiler(
    shader_bundle, tmp_path
):
    with zipfile.ZipFile(shader_bundle) as bundle:
        manifest = json.loads(bundle.read("bundle.json"))
    moved = shutil.copy(dxc_library(), tmp_path / "libdxcompiler.so")
    done = shaderaudit(
        "replay", shader_bundle, "--toolchain", moved, "--format", "json", cwd=tmp_path
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["exact"], result["run_count"]) == (1, True, 2)
    assert [run["outputs"] for run in result["runs"]] == [manifest[s]["outputs"] for s in "ab"]

    text = shaderaudit("replay", shader_bundle, cwd=tmp_path, env={"EXTRA": "x" * 500}).stdout
    assert "both outputs reproduced exactly in 2 runs" in text
    assert "ILDB" in text


@pytest.mark.usefixtures("llvm_16")
def test_a_fixed_compiler_passes_on_many_heaps(tmp_path):
    source = PAIRS / "clang-symver-order" / "versions.c"
    bundle = bundle_of(tmp_path, source, "clang-16 -c -flto=thin versions.c")
    assert shaderaudit("replay", bundle).returncode == 1
    fixed = shaderaudit("replay", bundle, "--toolchain", newest("clang"), "--runs", "8")
    assert fixed.returncode == 0
    assert "identical in 8 runs" in fixed.stdout
    assert "clang-16" in fixed.stdout.splitlines()[-1]
    as_json = shaderaudit(
        "replay", bundle, "--toolchain", newest("clang"), "--runs=2", "--format=json"
    )
    found = json.loads(as_json.stdout)
    assert found["note_facts"][0]["kind"] == "other-toolchains"
    assert found["note_facts"][0]["names"][0] in found["notes"][0]


def test_bad_bundles_are_refused_and_run_nothing_of_their_own(shader_bundle, tmp_path):
    mark = tmp_path / "mark"
    cases = {
        "upgrade shaderaudit": {"version": 3},
        "damaged: timeout": {"timeout": 10**9},
        "no step 2": {"step": 2},
        "name a compiler with --toolchain": {"steps": [["/usr/bin/touch", str(mark)]]},
        "outside the source root": {"directory": "../.."},
        "escapes its folder": {"members": {str(mark): ""}},
        "does not compile": {"members": {"sources/texture_array.hlsl": "\x1b[2J broken"}},
    }
    for message, changes in cases.items():
        done = shaderaudit("replay", edited(shader_bundle, tmp_path / "bad.zip", **changes))
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr
        assert "\x1b" not in done.stderr
    assert not mark.exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([EXAMPLES / "blend.c"], "not a bundle"),
        (["absent.zip"], "does not exist"),
        (["absent.zip", "--toolchain", "dxd"], "unknown toolchain 'dxd'"),
    ],
)
def test_a_mistaken_argument_is_trouble(args, message):
    done = shaderaudit("replay", *args)
    assert (done.returncode, message in done.stderr) == (2, True)
