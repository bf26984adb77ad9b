import os

import pytest

from tests.support.jobs import SOURCES, TONEMAP, many, spec
from tests.support.servers import Stack
from tests.support.tools import tool


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"max_upload_mb": 1, "max_builds": 10, "max_queued_builds": 12, "max_queued_jobs": 3}
    with Stack(tmp_path_factory.mktemp("strict"), embedded=False, **limits) as stack:
        yield stack


def test_an_upload_past_the_limit_is_refused_with_or_without_its_length(strict):
    declared = strict.post_job(spec(TONEMAP), os.urandom(2 << 20))
    start = b'--x\r\nContent-Disposition: form-data; name="sources"; filename="s"\r\n\r\n'
    streamed = strict.client().post(
        "/api/v1/jobs",
        content=iter([start, *[bytes(1 << 16)] * 20]),
        headers={"Content-Type": "multipart/form-data; boundary=x"},
    )
    for response in (declared, streamed):
        assert response.status_code == 413
        assert "1 MiB" in response.json()["error"]["message"]


def test_a_job_of_too_many_builds_is_refused(strict):
    response = strict.post_job(many(11), SOURCES)
    assert response.status_code == 422
    assert "10" in response.json()["error"]["message"]


@pytest.mark.parametrize(("size", "room_for"), [(5, 2), (2, 3)])
def test_a_full_queue_answers_429_to_that_project_alone(strict, size, room_for):
    strict.use_project(f"jobs of {size}")
    jobs = [strict.submit(many(size), SOURCES) for _ in range(room_for)]
    refused = strict.post_job(many(size), SOURCES)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "30")
    strict.submit(many(size), SOURCES, strict.token(f"beside jobs of {size}"))
    strict.client().post(f"/api/v1/jobs/{jobs[0]}/cancel")
    strict.submit(many(size), SOURCES)


def test_errors_have_one_shape(strict):
    client = strict.client()
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    answers = {
        404: client.get("/api/v1/nothing"),
        405: client.delete("/api/v1/jobs"),
        422: client.get("/api/v1/jobs?limit=none"),
        400: client.post("/api/v1/jobs", content=b"rubbish", headers=multipart),
    }
    for status, response in answers.items():
        assert response.status_code == status
        assert set(response.json()["error"]) == {"code", "message"}


def test_a_full_disk_gives_a_clear_error_and_no_half_written_file(tmp_path):
    stack = Stack(tmp_path, embedded=False)
    blobs = stack.home / "blobs"
    blobs.mkdir()
    small_disk = ["--dev-bind", "/", "/", "--size", str(256 << 10), "--tmpfs", blobs]
    stack.api.command = [tool("bwrap"), "--die-with-parent", *small_disk, *stack.api.command]
    with stack:
        response = stack.post_job(spec(TONEMAP), SOURCES | {"big": os.urandom(400 << 10)})
        assert (response.status_code, response.json()["error"]["code"]) == (507, "disk_full")
        assert stack.client().get("/api/v1/jobs").json()["jobs"] == []
        # This fits only if the first attempt left nothing behind.
        stack.submit(spec(TONEMAP), SOURCES | {"big": os.urandom(200 << 10)})
