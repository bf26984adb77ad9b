from tests.support.evidence import forge_outputs
from tests.support.jobs import BLEND, FLAKY, SOURCES, TONEMAP, spec


def test_a_digest_that_an_earlier_job_contradicts_is_nondeterministic(service):
    first = service.submit(spec(TONEMAP), SOURCES)
    before = service.wait(first)
    assert service.wait(service.submit(spec(TONEMAP), SOURCES))["run_count"] == 2
    forge_outputs(service, first, host="farm-7")

    (build,) = service.wait(service.submit(spec(TONEMAP), SOURCES))["builds"]

    assert (build["verdict"], build["comparison"]["impact"]) == ("nondeterministic", "unknown")
    assert (build["witness"]["job"], build["witness"]["host"]) == (first, "farm-7")
    assert len(build["runs"]) > 2
    assert service.wait(first) == before
    assert not service.wait(service.submit(spec(TONEMAP), SOURCES | {"new.hlsli": ""}))["passed"]
    edited = {"tonemap.hlsl": SOURCES["tonemap.hlsl"] + b"\n"}
    assert service.wait(service.submit(spec(TONEMAP), SOURCES | edited))["passed"]
    stranger = service.token("stranger to history")
    assert service.wait(service.submit(spec(TONEMAP), SOURCES, stranger), stranger)["passed"]


def test_a_build_that_has_differed_gets_more_runs_from_the_start(service):
    assert not service.wait(service.submit(spec(FLAKY, runs=8), SOURCES))["passed"]
    mended = {"name": FLAKY["name"], "command": TONEMAP["command"]}
    report = service.wait(service.submit(spec(mended, BLEND), SOURCES))
    assert report["passed"]
    assert [len(build["runs"]) for build in report["builds"]] == [8, 2]
