"""A recorded run that an earlier job has repeated needs no run, in a checkout at any path."""

import pytest

from tests.support.evidence import EvidenceJobs
from tests.support.projects import write
from tests.support.scripted import Play, ScriptedExecutor, recorded_build
from tests.support.tools import shaderaudit
from workers.model.notes import NotReused, ReuseObstacle
from workers.model.results import Verdict

SOURCES = {"in.txt": "input"}


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr("workers.audit.runner.wait_until", lambda moment: None)
    jobs = EvidenceJobs(tmp_path)

    def check(root, recorded="object", repeated="object", sources=SOURCES, more=(), **options):
        """As CMake does, the build puts the root's path in its object's name."""
        output = f"lib.dir{root}/in.o"
        jobs.executor = ScriptedExecutor(
            Play({output: repeated}, reads=("open:in.txt", "open:optional.h"))
        )
        words = ("sh", f"cc {root}/in.txt -o {output}")
        build = recorded_build(sources, {output: recorded, "in.d": root}, root, words)
        options |= {"root_at": root, "ignore_outputs": ["*.d"]}
        _, [report] = jobs.run(sources | dict(more), [build], **options)
        return len(jobs.executor.conditions), report

    return check


def test_a_second_checkout_reuses_the_repeat_under_its_own_names(check):
    assert check("/home/ann/game")[0] == 1
    made, report = check("/builds/7")
    assert (made, report.verdict, report.reused) == (0, Verdict.REPRODUCIBLE, True)
    assert [(run.recorded, run.outputs[0].path) for run in report.runs] == [
        (True, "lib.dir/builds/7/in.o"),
        (False, "lib.dir/builds/7/in.o"),
    ]
    assert (report.root, len({run.digest for run in report.runs})) == ("/builds/7", 1)


def test_an_output_that_holds_the_path_is_repeated_and_is_no_contradiction(check):
    check("/home/ann/game")
    made, report = check("/builds/7", "elsewhere", "elsewhere")
    assert (made, report.verdict) == (1, Verdict.REPRODUCIBLE)
    assert report.not_reused.obstacle is ReuseObstacle.ROOT_MOVED


def test_evidence_never_hides_a_recorded_run_that_gave_something_else(check):
    check("/game", runs=4)
    assert check("/game", recorded="another")[1].verdict is Verdict.NONDETERMINISTIC


def test_a_recorded_run_that_was_excused_is_excused_again(check):
    for _ in range(2):
        _, report = check("/game", recorded="before", more={"optional.h": ""})
        assert (report.verdict, report.has_recorded_run) == (Verdict.REPRODUCIBLE, False)


@pytest.mark.slow
def test_a_recorded_precompiled_header_passes_again_from_evidence(tmp_path):
    root = write(tmp_path / "game", {"h.h": "int h(void);", "a.c": "int a;"})
    make = "clang-16 -x c-header h.h -o h.pch && clang-16 -include-pch h.pch -c a.c -o a.o"
    shaderaudit("record", "-o", "builds.json", "--", "sh", "-c", make, cwd=root)
    for last in ("repeats", "reused"):
        done = shaderaudit("check", "builds.json", "--evidence", tmp_path / "kept", cwd=root)
        assert (done.returncode, last in done.stdout) == (0, True), done.stdout


def test_a_build_that_has_lately_varied_gets_more_runs(check):
    assert check("/game", recorded="another")[1].verdict is Verdict.NONDETERMINISTIC
    assert len(check("/game", suspect_runs=6)[1].runs) == 6


def test_each_build_says_why_it_was_not_reused(check):
    def changed(path):
        return NotReused(obstacle=ReuseObstacle.SOURCE_CHANGED, path=path)

    assert check("/game")[1].not_reused == NotReused(obstacle=ReuseObstacle.NEW)
    assert check("/game")[1].not_reused is None
    assert check("/game", runs=3)[1].not_reused.obstacle is ReuseObstacle.TOO_FEW_RUNS
    assert check("/game", more={"optional.h": ""})[1].not_reused == changed("optional.h")
    assert check("/game", sources={"in.txt": "edited"})[1].not_reused == changed("in.txt")
