import socket
import threading
import time
from contextlib import suppress

import pytest
from sqlalchemy import update

from app.service import alerts, background
from app.service.context import Service
from app.service.dispatch import Dispatcher
from app.service.store.blobs import Blobs
from app.service.store.tables import OutboxMessage
from tests.support.reports import differing
from tests.support.servers import until
from tests.support.slack import Webhook
from workers.settings import Settings


def test_no_webhook_waits_for_another(studio, webhook, tmp_path, monkeypatch):
    monkeypatch.setattr(alerts, "TIMEOUT_SECONDS", 600)
    # Neither answers until both have been asked.
    both = threading.Barrier(2, timeout=60)
    with Webhook() as other:
        webhook.during = other.during = both.wait
        studio.add_project("tools", other.url)
        for project in ("engine", "tools"):
            studio.end_job([differing("a")], project=project)
        with studio.database.writing() as session:
            session.execute(update(OutboxMessage).values(due_at=studio.time))
        service = Service(Settings(), studio.database, Blobs(tmp_path))
        with background.running(service, Dispatcher(service, f"sqla+sqlite:///{tmp_path}/queue")):
            until(lambda: webhook.accepted and other.accepted, "both alerts", seconds=50)


def test_an_answer_that_trickles_in_is_not_waited_for(monkeypatch):
    def trickle():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nPadding: ")
            while True:
                connection.sendall(b"x")
                time.sleep(0.05)

    monkeypatch.setattr(alerts, "TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        with pytest.raises(alerts.WebhookError, match="TimeoutError") as raised:
            alerts.post(f"http://127.0.0.1:{listener.getsockname()[1]}/", "{}")
    assert raised.value.transient


@pytest.mark.parametrize("kind", ["workflows", "triggers"])
def test_the_url_of_a_workflow_is_refused(kind):
    with pytest.raises(alerts.WebhookError, match="incoming webhook"):
        alerts.checked_url(f"https://hooks.slack.com/{kind}/T0/A0/1/secret")
