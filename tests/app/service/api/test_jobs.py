import hashlib
import json
import tarfile
from xml.etree import ElementTree

import pytest

from tests.support.jobs import BLEND, FLAKY, SOURCES, TONEMAP, by_name, many, spec
from tests.support.servers import tar_of, until
from tests.support.tools import PAIRS


def test_a_job_goes_in_and_its_verdicts_findings_and_artifacts_come_out(service):
    broken = {"name": "broken", "command": "dxc -T ps_6_0 -E main broken.hlsl"}
    depfile = {"name": "depfile", "command": FLAKY["command"] + " -MD -MF out.d -Fo out.dxil"}
    job = service.submit(
        spec(TONEMAP, BLEND, FLAKY, broken, depfile, runs=6, branch="main", commit="4f2a9c1"),
        SOURCES | {"broken.hlsl": "float4 main() : SV_Target { return nowhere; }"},
    )
    report = service.wait(job)

    builds = by_name(report)
    assert {name: build["verdict"] for name, build in builds.items()} == {
        "tonemap": "reproducible",
        "blend": "reproducible",
        "texture_array": "nondeterministic",
        "broken": "failed",
        "depfile": "nondeterministic",
    }
    assert (report["state"], report["passed"], report["commit"]) == ("done", False, "4f2a9c1")
    assert "undeclared identifier 'nowhere'" in builds["broken"]["runs"][0]["log"]
    assert [problem["count"] for problem in report["problems"]] == [2]
    comparison = builds["texture_array"]["comparison"]
    parts = {part["name"]: part["status"] for part in comparison["parts"]}
    assert (parts["ILDB"], parts["DXIL"]) == ("different", "identical")
    assert len(builds["tonemap"]["runs"]) == 8, "its toolchain was suspect"
    assert len(builds["blend"]["runs"]) == 6, "its toolchain was not"

    client = service.client()
    assert client.get(f"/api/v1/jobs/{job}/builds/3").json() == builds["texture_array"]
    for number in comparison["runs"]:
        digest = builds["texture_array"]["runs"][number - 1]["outputs"][0]["digest"]
        artifact = client.get(f"/api/v1/artifacts/{digest}").content
        assert hashlib.sha256(artifact).hexdigest() == digest
    clean = builds["tonemap"]["runs"][0]["outputs"][0]["digest"]
    assert client.get(f"/api/v1/artifacts/{clean}").status_code == 404

    def listed(**filters):
        page = client.get(f"/api/v1/jobs/{job}/builds", params=filters).json()
        return [build["number"] for build in page["builds"]], page["next"]

    assert listed(limit=2) == ([1, 2], 2)
    assert listed(limit=3, after=2) == ([3, 4, 5], None)
    assert listed(verdict="failed") == ([4], None)
    assert listed(problem=report["problems"][0]["id"]) == listed(impact="debug") == ([3, 5], None)
    assert listed(passed=True) == ([1, 2], None)
    assert listed(search="E_A") == ([3], None)
    assert listed(search="%") == ([], None)

    def form(name):
        return client.get(f"/api/v1/jobs/{job}/report", params={"format": name}).text

    assert len(ElementTree.fromstring(form("junit")).findall(".//testcase")) >= 5
    assert json.loads(form("sarif"))["version"] == "2.1.0"
    assert all("texture_array" in form(name) for name in ("text", "markdown", "html"))


def test_a_cause_and_a_bundle_follow_the_verdict(service):
    job = service.submit(spec(FLAKY, runs=8, diagnosis_seconds=200), SOURCES)
    done = until(lambda: (status := service.status(job))["state"] == "done" and status, "the job")
    assert (done["passed"], done["diagnosing"]) == (False, True)
    assert done["problems"][0]["diagnosis"]["state"] == "pending"

    report = service.wait(job)
    diagnosis = report["builds"][0]["diagnosis"]
    assert (diagnosis["state"], diagnosis["factors"]) == ("done", ["heap"])
    assert report["problems"][0]["diagnosis"] == diagnosis
    bundle = service.client().get(f"/api/v1/jobs/{job}/builds/1/bundle").content
    assert hashlib.sha256(bundle).hexdigest() == diagnosis["bundle"]


def test_a_clean_job_costs_two_runs_and_the_spec_may_be_a_field(service):
    response = service.client().post(
        "/api/v1/jobs",
        data={"spec": json.dumps(spec(TONEMAP))},
        files={"sources": tar_of(SOURCES)},
    )
    report = service.wait(response.json()["id"])
    assert (report["passed"], report["run_count"]) == (True, 2)
    run = report["builds"][0]["runs"][0]
    assert run["sandbox"] == "bubblewrap"
    assert run["host"]
    assert run["toolchain_digest"]


def expanding_archive():
    member = tarfile.TarInfo("huge")
    member.size = 5 << 30
    return member.tobuf() + bytes(1024)


@pytest.mark.parametrize(
    ("document", "sources", "status", "cause"),
    [
        (spec({"command": "fxc /T ps_5_0 a.hlsl"}), SOURCES, 422, "clang"),
        (spec({"comand": "dxc"}), SOURCES, 422, "comand"),
        (spec(TONEMAP, TONEMAP), SOURCES, 422, "tonemap"),
        (spec(TONEMAP, runs=1000), SOURCES, 422, "runs"),
        (spec(TONEMAP, branch="a\0b"), SOURCES, 422, "branch"),
        ([], SOURCES, 422, "spec"),
        (spec(TONEMAP), b"not an archive", 422, "not a whole tar"),
        (spec(TONEMAP), {"../x": ""}, 422, "escapes its folder"),
        (spec(TONEMAP), expanding_archive(), 413, "expands past the limit"),
    ],
    ids=["toolchain", "key", "name", "runs", "nul", "shape", "broken", "escape", "bomb"],
)
def test_a_bad_request_names_its_cause_and_leaves_no_job(service, document, sources, status, cause):
    response = service.post_job(document, sources)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert service.client().get("/api/v1/jobs").json() == {"jobs": [], "next": None}
    assert not list((service.home / "blobs" / "incoming").iterdir())


def test_a_repeated_request_gets_the_same_job(service):
    key = {"Idempotency-Key": "build-17"}
    first, again = (service.post_job(spec(TONEMAP), SOURCES, headers=key) for _ in range(2))
    assert first.json() == again.json()
    assert service.post_job(spec(BLEND), SOURCES, headers=key).status_code == 409
    elsewhere = service.post_job(spec(BLEND), SOURCES, service.token("another"), key)
    assert elsewhere.json()["id"] != first.json()["id"]


def test_jobs_are_listed_newest_first_by_page_and_filter(service):
    jobs = [service.submit(spec(TONEMAP, branch=name), SOURCES) for name in ("a", "b", "a")]

    def listed(**filters):
        page = service.client().get("/api/v1/jobs", params=filters).json()
        return [job["id"] for job in page["jobs"]], page["next"]

    assert listed(limit=2) == ([jobs[2], jobs[1]], jobs[1])
    assert listed(limit=2, after=jobs[1]) == ([jobs[0]], None)
    assert listed(branch="a") == ([jobs[2], jobs[0]], None)
    assert listed(state="cancelled") == ([], None)


def test_a_cancelled_job_stops_and_a_small_job_does_not_wait_for_a_huge_one(service):
    studio = service.token("huge")
    huge = service.submit(many(5000), SOURCES, studio)
    until(lambda: service.status(huge, studio)["state"] == "running", "the huge job")

    assert service.wait(service.submit(spec(TONEMAP), SOURCES))["passed"]

    cancelled = service.client(studio).post(f"/api/v1/jobs/{huge}/cancel").json()
    assert (cancelled["state"], cancelled["passed"]) == ("cancelled", None)
    assert sum(cancelled["counts"].values()) < 1000
    service.wait(service.submit(spec(TONEMAP), SOURCES))
    assert service.status(huge, studio)["counts"] == cancelled["counts"]


def test_a_rerun_is_a_new_job_of_the_same_builds(service):
    job = service.submit(spec(TONEMAP, commit="abc"), SOURCES)
    first = service.wait(job)
    assert service.client().post(f"/api/v1/jobs/{job}/cancel").status_code == 409
    second = service.wait(service.client().post(f"/api/v1/jobs/{job}/rerun").json()["id"])
    assert second["id"] != job
    assert second["commit"] == "abc"
    assert second["builds"][0]["runs"][0]["digest"] == first["builds"][0]["runs"][0]["digest"]


def test_two_artifacts_built_elsewhere_are_compared_on_a_worker(service):
    files = {side: (PAIRS / "dxil-debug-permuted" / f"{side}.dxil").read_bytes() for side in "ab"}
    accepted = service.client().post("/api/v1/comparisons", files=files).json()
    address = f"/api/v1/comparisons/{accepted['id']}"
    result = until(lambda: service.client().get(address).json()["comparison"], "the comparison")
    assert result["impact"] == "debug"
    assert "permuted" in {finding["kind"] for finding in result["findings"]}


def test_the_lints_run_over_all_of_a_jobs_modules(service):
    folder = PAIRS / "probe-checksum"
    sources = {
        name: (folder / name).read_bytes() for name in ("first.cpp", "second.cpp", "clamp.h")
    }
    flags = "-O1 -fno-inline -fpseudo-probe-for-profiling -flto=thin -c"
    job = spec({"command": f"clang++ {flags} {{first,second}}.cpp"}, lint=True)
    report = service.wait(service.submit(job, sources))
    assert [lint["rule"] for lint in report["lints"]] == ["probe-checksum-mismatch"]
    assert report["passed"] is False
