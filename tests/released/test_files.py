"""The files that users keep from each release, read by today's commands."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from app.model.report import ReportDocument
from tests.released.surface import (
    FROZEN,
    HOME,
    LIBRARY,
    RELEASES,
    ROOT_OF_RECORDING,
    frozen,
    lost,
    missing_fields,
    unpack,
)
from tests.support.projects import write
from tests.support.tools import PAIRS, dxc_library, shaderaudit, tool


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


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


def test_the_manifest_gives_the_same_builds_verdicts_waivers_and_fields(release, llvm_16):
    old, new = (
        frozen(f"{release}/reports/check.json"),
        as_json("check", FROZEN / release / "project", status=2),
    )
    assert not lost(outcome(old), outcome(new))
    assert not missing_fields(old, new)


@pytest.mark.slow
def test_a_diagnosed_report_keeps_its_fields(release, llvm_16):
    words = ["--format", "json", "--vary", "path", "--", "clang-16", "-g", "-c", "-emit-llvm"]
    done = shaderaudit("check", *words, "blend.c", cwd=FROZEN / release / "project")
    old, new = frozen(f"{release}/reports/path.json"), json.loads(done.stdout)
    assert not lost(outcome(old), outcome(new))
    assert not missing_fields(old, new)


@pytest.mark.parametrize("factor", ["heap", "time", "path"])
@pytest.mark.slow
def test_a_bundle_still_shows_its_difference(release, factor, llvm_16):
    tool("faketime")
    replayed = as_json("replay", FROZEN / release / "bundles" / f"{factor}.zip", status=1)
    (build,) = frozen(f"{release}/reports/{factor}.json")["builds"]
    assert (replayed["name"], replayed["differs"]) == (build["name"], True)
    assert replayed["comparison"]["impact"] == build["comparison"]["impact"]
    assert replayed.keys() >= frozen(f"{release}/reports/replay.json").keys()


@pytest.mark.parametrize(
    "words",
    [
        ["diff", "dxil-debug-permuted/a.dxil", "dxil-debug-permuted/b.dxil"],
        ["inspect", "link-duplicate-idents/a.bc"],
    ],
    ids=["diff", "inspect"],
)
def test_diff_and_inspect_keep_their_fields(release, words):
    new = as_json(*words, status=1, cwd=PAIRS)
    assert not missing_fields(frozen(f"{release}/reports/{words[0]}.json"), new)


@pytest.mark.slow
def test_the_registry_names_the_same_compilers_and_they_build(release, tmp_path, llvm_16):
    home = tmp_path / "home"
    entries = {
        file.stem: file.read_text().replace(LIBRARY, str(dxc_library())).replace(HOME, str(home))
        for file in (FROZEN / release / "toolchains").iterdir()
    }
    write(home / "toolchains", {f"{name}.json": text for name, text in entries.items()})
    installed = f"{json.loads(entries['dxc-1.9.2607'])['path']}/bin/dxc"
    (write(home, {installed: "#!/bin/sh\necho dxc 1.9.2607\n"}) / installed).chmod(0o755)
    # With nothing on PATH but these, no other compiler has its files read for a digest.
    for name in ("bwrap", "ldd"):
        (tmp_path / name).symlink_to(tool(name))
    env = {"SHADERAUDIT_HOME": str(home), "PATH": str(tmp_path)}

    listed = as_json("toolchain", "list", status=0, env=env)
    assert not missing_fields(frozen(f"{release}/reports/toolchains.json"), listed)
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
        write(tmp_path, {name: (FROZEN / release / "project" / name).read_bytes()})
    report = as_json("check", tmp_path / "spec.json", status=0, env={"SHADERAUDIT_HOME": str(home)})
    assert report["counts"] == {"reproducible": 2}


def test_each_stored_report_is_read_whole(release):
    for file in (FROZEN / release / "reports").iterdir():
        old = frozen(f"{release}/reports/{file.name.removesuffix('.xz')}")
        if "builds" in old:
            assert not lost(old, ReportDocument.model_validate(old).model_dump(mode="json"))


@pytest.fixture
def recorded(tmp_path, llvm_16):
    """The project of 0.2.0, with the recording of its build."""
    game = shutil.copytree(FROZEN / "0.2.0" / "project", tmp_path / "game")
    recording = (FROZEN / "0.2.0" / "recording.json").read_text()
    return write(game, {"recording.json": recording.replace(ROOT_OF_RECORDING, str(game))})


def test_a_recording_is_checked_with_its_policy_and_its_evidence_folder(recorded):
    def stored(statement):
        with closing(sqlite3.connect(evidence / "evidence.sqlite")) as database, database:
            return set(database.execute(statement))

    evidence = unpack("0.2.0/evidence.tar.xz", recorded.with_name("evidence"))
    for table in ("evidence", "artifacts"):  # Else they would be removed for their age.
        stored(f"UPDATE {table} SET used_at = strftime('%s')")
    before = stored("SELECT id FROM evidence")
    given = ["recording.json", "--policy", "policy.toml", "--evidence", evidence]
    done = shaderaudit("check", *given, "--format", "json", cwd=recorded)
    old, new = frozen("0.2.0/reports/recorded.json"), json.loads(done.stdout)
    assert not lost(outcome(old), outcome(new))
    assert not missing_fields(old, new)
    assert str(evidence) not in done.stderr
    assert before and before <= stored("SELECT id FROM evidence")


def test_a_stored_report_serves_as_a_baseline(recorded):
    write(recorded, {"baseline.json": json.dumps(frozen("0.2.0/reports/recorded.json"))})
    given = ["recording.json", "--baseline", "baseline.json", "--diagnosis-seconds", "0"]
    builds = as_json("check", *given, status=0, cwd=recorded)["builds"]
    assert [b["standing"] for b in builds if b["name"] == "stamp.c"] == ["already_there"]


@pytest.mark.slow
def test_an_attestation_still_vouches_for_its_files():
    given = ["--attestation", "attestation.jsonl", "--key", "attestation.pub", "attested"]
    new = as_json("verify", *given, status=0, cwd=FROZEN / "0.2.0")
    assert not lost(frozen("0.2.0/reports/verify.json"), new)
