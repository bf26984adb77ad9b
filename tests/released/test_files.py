"""The manifest, bundles, registry and problem ids that users keep, read by today's commands."""

import json

import pytest

from tests.released.surface import FROZEN, HOME, LIBRARY, check_pairs, fields_in, frozen, lost
from tests.support.projects import write
from tests.support.tools import PAIRS, dxc_library, shaderaudit, tool


def as_json(*words, status, **options):
    done = shaderaudit(*words, "--format", "json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def outcome(report):
    """The part of a report that no machine or clock changes."""
    of_job = ("schema_version", "passed", "total", "counts", "failing", "unused_waivers")
    of_build = ("number", "name", "verdict", "passed", "waiver")
    return {key: report[key] for key in (*of_job, "branch", "commit", "ci_url")} | {
        "builds": [{key: build[key] for key in of_build} for build in report["builds"]],
        "lints": [lint["rule"] for lint in report["lints"]],
    }


def test_the_manifest_gives_the_same_builds_verdicts_waivers_and_fields(llvm_16):
    old, new = frozen("reports/check.json"), as_json("check", FROZEN / "project", status=2)
    assert not list(lost(outcome(old), outcome(new)))
    assert not fields_in(old) - fields_in(new)


@pytest.mark.slow
def test_a_diagnosed_report_keeps_its_fields(llvm_16):
    words = ["--format", "json", "--vary", "path", "--", "clang-16", "-g", "-c", "-emit-llvm"]
    done = shaderaudit("check", *words, "blend.c", cwd=FROZEN / "project")
    old, new = frozen("reports/path.json"), json.loads(done.stdout)
    assert not list(lost(outcome(old), outcome(new)))
    assert not fields_in(old) - fields_in(new)


@pytest.mark.parametrize("factor", ["heap", "time", "path"])
@pytest.mark.slow
def test_a_bundle_still_shows_its_difference(factor, llvm_16):
    tool("faketime")
    replayed = as_json("replay", FROZEN / "bundles" / f"{factor}.zip", status=1)
    (build,) = frozen(f"reports/{factor}.json")["builds"]
    assert (replayed["name"], replayed["differs"]) == (build["name"], True)
    assert replayed["comparison"]["impact"] == build["comparison"]["impact"]
    assert replayed.keys() >= frozen("reports/replay.json").keys()


@pytest.mark.parametrize(
    "words",
    [
        ["diff", "dxil-debug-permuted/a.dxil", "dxil-debug-permuted/b.dxil"],
        ["inspect", "link-duplicate-idents/a.bc"],
    ],
    ids=["diff", "inspect"],
)
def test_diff_and_inspect_keep_their_fields(words):
    new = as_json(*words, status=1, cwd=PAIRS)
    assert not fields_in(frozen(f"reports/{words[0]}.json")) - fields_in(new)


@pytest.mark.slow
def test_the_registry_names_the_same_compilers_and_they_build(tmp_path, llvm_16):
    home = tmp_path / "home"
    entries = {
        file.stem: file.read_text().replace(LIBRARY, str(dxc_library())).replace(HOME, str(home))
        for file in (FROZEN / "toolchains").iterdir()
    }
    write(home / "toolchains", {f"{name}.json": text for name, text in entries.items()})
    installed = f"{json.loads(entries['dxc-1.9.2607'])['path']}/bin/dxc"
    (write(home, {installed: "#!/bin/sh\necho dxc 1.9.2607\n"}) / installed).chmod(0o755)
    # With nothing on PATH but these, no other compiler has its files read for a digest.
    for name in ("bwrap", "ldd"):
        (tmp_path / name).symlink_to(tool(name))
    env = {"SHADERAUDIT_HOME": str(home), "PATH": str(tmp_path)}

    listed = as_json("toolchain", "list", status=0, env=env)
    assert not fields_in(frozen("reports/toolchains.json")) - fields_in(listed)
    by_name = {row["name"]: row for row in listed["toolchains"]}
    for name, entry in entries.items():
        added, row = json.loads(entry), by_name[name]
        assert (row["family"], row["image"]) == (added["family"], added["image"])
        assert row["image"] or not row["error"]
    assert by_name["dxc-1.9.2607"]["path"] == installed

    steps = ["clang-ci -c -emit-llvm blend.c -o a.bc", "linker a.bc -o b.bc", "optimiser b.bc"]
    builds = [{"steps": steps}, {"command": "dxc-shipped -T ps_6_0 tonemap.hlsl"}]
    write(tmp_path, {"spec.json": json.dumps({"builds": builds})})
    for name in ("blend.c", "tonemap.hlsl"):
        write(tmp_path, {name: (FROZEN / "project" / name).read_bytes()})
    report = as_json("check", tmp_path / "spec.json", status=0, env={"SHADERAUDIT_HOME": str(home)})
    assert report["counts"] == {"reproducible": 2}


def test_each_released_problem_id_still_waives_its_difference(tmp_path):
    ids = frozen("problems.json")
    why = {"reason": "Known", "link": "https://bugs.example.com/1"}
    waivers = [{"builds": name, "problem": problem, **why} for name, problem in ids.items()]
    builds = check_pairs(tmp_path, [name for name in ids if "," not in name], waivers)
    assert {b["name"]: b["waiver"] and b["waiver"]["problem"] for b in builds} == ids
