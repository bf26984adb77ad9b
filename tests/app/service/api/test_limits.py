import json
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.inputs.spec.document import SpecError
from app.inputs.spec.parse import check_json_size, parse_json
from app.reports.forms.json import render
from tests.support.jobs import SOURCES, TONEMAP, many, spec
from tests.support.reports import report_of, reproducible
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


@pytest.mark.parametrize("item", [b"{},", b"[],", b"0,", b'{"":0},'])
def test_json_that_is_too_much_to_parse_is_refused_in_little_memory(sqlite_service, item):
    def peak():
        status = Path(f"/proc/{sqlite_service.api.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    bomb = b'{"builds":[' + item * ((30 << 20) // len(item)) + b"0]}"
    first_line = next(iter(render(report_of([reproducible("a")])))).encode()
    client, before = sqlite_service.client(), peak()
    for route, parts in [
        ("jobs", {"spec": bomb, "sources": b""}),
        ("jobs/published", {"spec": bomb, "report": b"", "files": b""}),
        ("jobs/published", {"spec": b"{}", "report": bomb, "files": b""}),
        ("jobs/published", {"spec": b"{}", "report": first_line + b"[\n" + bomb, "files": b""}),
    ]:
        assert "than the limit" in client.post(f"/api/v1/{route}", files=parts).text
    as_json = {"Content-Type": "application/json"}
    assert client.post("/api/v1/trees", content=bomb, headers=as_json).status_code == 413
    assert peak() - before < 200 << 20


@pytest.mark.parametrize("keys", ['{"builds":[%s]}', '{"baseline":{"builds":[%s]}}'])
def test_too_many_builds_are_refused_before_any_is_read(keys):
    with pytest.raises(SpecError, match="250,001 items"):
        parse_json((keys % ",".join(["{}"] * 250_001)).encode())


@given(st.lists(st.text(alphabet='"\\{[,:é', max_size=6), max_size=6), st.integers(1, 5))
def test_only_what_lies_outside_strings_counts_toward_those_limits(words, chunk):
    with mock.patch("app.inputs.spec.parse._CHUNK", chunk):
        for encoding in ("utf-8", "utf-16"):
            data = json.dumps([words, {}, 0], ensure_ascii=False).encode(encoding)
            check_json_size(data, 3, values := 2 + len(words[1:]))
            for limits in ((2, values), (3, values - 1)):
                with pytest.raises(SpecError):
                    check_json_size(data, *limits)
