"""Evidence adds up from job to job, and never says more than fresh runs would."""

import random
import shutil
import socket

import pytest

from app.reports.build_phrases import verdict_sentence
from app.reports.job_phrases import outcome_sentence
from tests.support.audits import audit_all, command, make_context, script
from tests.support.evidence import EvidenceJobs
from tests.support.projects import TONEMAP
from tests.support.tools import dxc_library
from workers.executors.unsandboxed import Unsandboxed
from workers.model.request import Against
from workers.model.results import Verdict
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

FILES = {"a.hlsl": TONEMAP, "b.hlsl": TONEMAP}
BUILDS = [command(f"dxc -T ps_6_0 {name}") for name in FILES]


@pytest.fixture
def jobs(tmp_path):
    return EvidenceJobs(tmp_path)


def without_runs(build):
    return build.model_dump(exclude={"runs", "reused", "not_reused"})


def test_runs_add_up_over_jobs_and_hosts(jobs, monkeypatch):
    for runs, host in [(2, "one"), (3, "two"), (5, "two")]:
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        summary, builds = jobs.run(FILES, BUILDS, runs=runs)
    assert (summary.run_count, summary.reused, summary.reused_runs) == (4, 2, 6)
    said = "identical in 5 runs, in 3 jobs, on 2 hosts"
    assert verdict_sentence(builds[1]) == f"{said} (3 runs reused)"

    summary, builds = jobs.run(FILES | {"a.hlsl": TONEMAP + "\n"}, BUILDS)
    assert [*map(verdict_sentence, builds)] == ["identical in 2 runs", f"{said} (reused)"]
    assert outcome_sentence(summary).endswith(
        "2 builds in 2 runs: 2 reproducible; 1 reused, with 5 earlier runs."
    )
    assert jobs.run(FILES, BUILDS, runs=5)[0].run_count == 0


def test_a_reused_report_is_the_fresh_one(jobs):
    files = {"x.c": "int x;", "stamp.c": "char *at = __FILE__;"}
    builds = [
        command("clang -c -emit-llvm -MD -ftime-trace x.c", env={"FLAVOUR": "1"}),
        command("clang -c -emit-llvm x.c -o y.bc", against=Against(flags=("-Dx=y",))),
        command("clang -c -emit-llvm /src/stamp.c"),
    ]
    options = {"lint": True, "vary": ["path"], "same_process": True, "root_at": "/builds/game"}
    (before, fresh), (after, reused) = (jobs.run(files, builds, **options) for _ in range(2))
    assert [b.verdict for b in fresh] == ["reproducible", "different", "nondeterministic"]
    assert fresh[0].note_facts
    assert [*map(without_runs, reused)] == [*map(without_runs, fresh)]
    differing = {name for name, value in after if value != getattr(before, name)}
    assert differing == {"created_at", "finished_at", "run_count", "reused", "reused_runs"}
    assert jobs.run(files, builds, **options, policy={"fail_on": "never"})[0].failing == 0


@pytest.mark.parametrize(
    "option",
    [{"vary": ["locale"]}, {"root_at": "/else"}, {"ignore_outputs": ["x"]}, {"same_process": True}],
    ids=str,
)
def test_other_conditions_are_another_identity(jobs, option):
    jobs.run(FILES, BUILDS[:1])
    assert jobs.run(FILES, BUILDS[:1], **option)[0].reused == 0


@pytest.mark.parametrize(("option", "later"), [("lint", 0), ("keep_outputs", 2)])
def test_a_job_that_needs_the_outputs_makes_one_run_for_them(jobs, option, later):
    jobs.run(FILES, BUILDS)
    made = [jobs.run(FILES, BUILDS, **{option: True})[0].run_count for _ in range(2)]
    assert made == [2, later]


def test_a_patched_compiler_reuses_nothing_until_the_old_one_is_back(jobs, tmp_path):
    library = shutil.copy(dxc_library(), tmp_path)

    def reused():
        jobs.context["toolchains"] = {"dxc": from_path("dxc", library)}
        return jobs.run(FILES, BUILDS)[0].reused

    assert reused() == 0
    with open(library, "ab") as file:  # noqa: PTH123
        file.write(b"\0")
    assert reused() == 0
    shutil.copy(dxc_library(), tmp_path)
    assert reused() == 2


def test_a_changed_file_of_the_machine_is_seen_for_every_build(tmp_path):
    jobs, installed = EvidenceJobs(tmp_path, backend=Unsandboxed), tmp_path / "installed"
    builds = [
        script(text) for text in ("cat a.hlsl", f"cat {installed}", f"cat {installed} b.hlsl")
    ]
    seen = []
    for text in ("one", "one", "two"):
        installed.write_text(text)
        seen.append([build.reused for build in jobs.run(FILES, builds)[1]])
    assert seen == [[False] * 3, [True] * 3, [True, False, False]]


def test_failures_and_what_may_have_read_anything_are_never_reused(jobs):
    builds = [command("dxc -T ps_6_0 absent.hlsl"), script("cat /proc/self/cwd/a.hlsl")]
    assert [jobs.run(FILES, builds)[0].run_count for _ in range(2)] == [4, 4]


@pytest.mark.parametrize("second", [{"runs": 3}, {"reuse": False}], ids=["top-up", "side by side"])
def test_one_contradiction_holds_until_the_identity_changes(jobs, second, monkeypatch):
    monkeypatch.setattr("workers.audit.series.MAX_RUNS_TO_CAPTURE", 2)
    # The two runs of a job agree in where its tree lies, and jobs do not.
    builds = [script("cat a.hlsl; grep -o '[^ ]*/sources /opt' /proc/self/mountinfo")]
    assert jobs.run(FILES, builds)[0].passed
    for options in (second, {}):
        summary, [build] = jobs.run(FILES, builds, **options)
        assert (summary.passed, build.verdict) == (False, Verdict.NONDETERMINISTIC)
    assert summary.run_count == 0
    assert jobs.run(FILES | {"a.hlsl": ""}, builds)[0].passed


@pytest.mark.usefixtures("few_samples")
def test_a_known_fault_keeps_its_comparison_diagnosis_and_files(jobs, monkeypatch):
    files, builds = (
        {"stamp.c": "char *at = __FILE__;"},
        [command("clang -c -emit-llvm /src/stamp.c")],
    )
    options = {"vary": ["path"], "diagnosis_seconds": 600}
    before, [fresh] = jobs.run(files, builds, **options)
    kept = {file.name: file.read_bytes() for file in jobs.artifacts.iterdir()}
    assert fresh.diagnosis.factors == ["path"]
    assert fresh.diagnosis.bundle in kept
    monkeypatch.setattr("workers.diagnosis.diagnose.diagnose", None)
    for runs, made in [(2, 0), (4, 2), (4, 0)]:
        summary, [build] = jobs.run(files, builds, **options, runs=runs)
        assert (summary.run_count, summary.problems) == (made, before.problems)
        assert (build.comparison, build.diagnosis) == (fresh.comparison, fresh.diagnosis)
        assert {file.name: file.read_bytes() for file in jobs.artifacts.iterdir()} == kept


FOLDERS = ("", "early/", "late/", "late/sub/", "way/")
HEADERS = ("p.h", "q.h", "r.h", "unused.h")
SOURCE = """
#if __has_include("{0}")
#include "{0}"
#else
#define VALUE -1
#endif
"""
ENDINGS = {"hlsl": "float4 main() : SV_Target { return VALUE; }", "c": "int value = VALUE;"}
PROGRAMS = {"hlsl": "dxc -T ps_6_0", "c": "clang -c -emit-llvm"}


def disturb(files, draw):
    """Edits, adds, removes or renames a header. One may come to include another."""
    headers = sorted(path for path in files if path.endswith(".h"))
    new, old = draw.choice(FOLDERS) + draw.choice(HEADERS), draw.choice(headers)
    text = draw.choice([f"#define VALUE {draw.getrandbits(20)}"] * 3 + [SOURCE.format("sub/r.h")])
    match draw.choice(["edit", "add", "remove", "rename"] if len(headers) > 2 else ["add"]):
        case "edit":
            files[old] = text
        case "add":
            files[new] = text
        case "remove":
            del files[old]
        case "rename":
            files[new] = files.pop(old)


@pytest.mark.parametrize("seed", [1, 2])
def test_every_reused_digest_is_that_of_a_fresh_compile(jobs, tmp_path, seed):
    draw = random.Random(seed)
    files = {f"late/{name}": f"#define VALUE {n}" for n, name in enumerate(HEADERS)}
    builds = [script("echo late/*; cat early/q.h 2>&-; true")]
    for number, header in enumerate(("p.h", "q.h", "way/../r.h", "sub/r.h")):
        suffix = "c" if (number + seed) % 4 == 0 else "hlsl"
        files[f"{number}.{suffix}"] = SOURCE.format(header) + ENDINGS[suffix]
        builds.append(command(f"{PROGRAMS[suffix]} -I early -I late {number}.{suffix}"))
    reused = compiled = 0
    for turn in range(8):
        for _ in range(draw.randint(1, 3)):
            disturb(files, draw)
        _, reports = jobs.run(files, builds)
        again = [(build, r) for build, r in zip(builds, reports, strict=True) if r.reused]
        fresh = audit_all(make_context(tmp_path / f"fresh{turn}", files), [b for b, _ in again])
        for (_, report), result in zip(again, fresh, strict=True):
            assert (report.variants, report.inputs) == (result.variants, result.inputs), files
        reused, compiled = reused + len(again), compiled + len(builds) - len(again)
    assert reused > len(builds) < compiled
