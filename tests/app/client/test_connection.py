import httpx
import pytest

from app.client import connection
from app.client.connection import Connection, ServerError


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(connection, "time", Clock())
    return connection.time


def ask(answers, seconds=None):
    """Asks a proxy that gives these answers in turn, and then the last for ever."""

    def answer(request):
        found = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(found, Exception):
            raise found
        return found

    client = httpx.Client(base_url="http://audit.test", transport=httpx.MockTransport(answer))
    return Connection(client, seconds).ask(
        lambda client: client.build_request("GET", "/"), lambda response: int(response.read())
    )


def test_passing_faults_are_tried_again_after_the_pause_that_the_server_asks(clock):
    busy = httpx.Response(429, headers={"Retry-After": "50"})
    faults = [httpx.ReadError("reset"), httpx.Response(503), *[busy] * 10]
    assert ask([*faults, httpx.Response(200, text="7")]) == 7
    assert 500 < clock.now < 505


@pytest.mark.parametrize(
    ("answer", "seconds", "message", "waited"),
    [
        (httpx.ConnectError("refused"), None, "cannot reach audit.test: refused", 30),
        (httpx.Response(503), None, "503", 300),
        (httpx.Response(429), 90, "429", 90),
        (httpx.Response(422, json={"error": {"message": "no builds"}}), None, "no builds", 0),
        (httpx.Response(301, headers={"Location": "https://new.test"}), None, "new.test", 0),
        (httpx.Response(404, json={"error": {"message": "Not Found"}}), None, "AUDIT_URL", 0),
        (httpx.Response(404, json={"error": {"message": "no such job"}}), None, "job$", 0),
        (httpx.Response(200, text="<html>"), None, "check SHADERAUDIT_URL", 0),
    ],
)
def test_a_lasting_fault_ends_with_its_cause(clock, answer, seconds, message, waited):
    with pytest.raises(ServerError, match=message):
        ask([answer], seconds)
    assert waited <= clock.now <= waited * 1.2
