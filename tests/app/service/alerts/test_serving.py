"""Alerts from a real `serve`, about a shader that DXC really compiles differently each time."""

import re

from sqlalchemy import select

from app.service.store.tables import OutboxMessage
from tests.support.jobs import FLAKY, SOURCES, spec
from tests.support.servers import Stack, until
from tests.support.slack import SECRET, words
from tests.support.tools import shaderaudit


def test_alerts_come_through_429_500_a_restart_and_404(tmp_path, webhook):
    def outbox():
        with stack.database.reading() as session:
            columns = select(OutboxMessage.state, OutboxMessage.error)
            return session.execute(columns.order_by(OutboxMessage.id)).all()

    def audit(branch):
        report = stack.wait(stack.submit(spec(FLAKY, runs=8, branch=branch), SOURCES))
        assert report["builds"][0]["verdict"] == "nondeterministic"
        return report

    webhook.answers = [(429, "rate_limited", {"Retry-After": "2"}), (500, "rollup_error", {})]
    webhook.usual = (503, "", {"Retry-After": "2"})
    with Stack(tmp_path) as stack:
        stack.token()
        shaderaudit(
            "slack", "set", "--project", "game", env=stack.env, input=webhook.url, check=True
        )

        first = audit("topic")
        audit("release")
        until(lambda: len(webhook.posts) > 2, "retries")
        stack.api.stop()
        assert [row.state for row in outbox()] == ["pending", "pending"]

        webhook.answers, webhook.usual = [(200, "ok", {})], (404, "no_service", {})
        stack.start()
        until(lambda: outbox()[1].state != "pending", "the second message")

        assert outbox() == [("sent", None), ("failed", "Slack answered 404 no_service")]
        (message,) = webhook.accepted
        assert re.search(
            f"`topic`.*`texture_array`.*<{first['url']}/builds/1[|]", words(message), re.S
        )
        assert "`release`" in words(webhook.posts[-1].message)
        assert [post.status for post in webhook.posts[:2]] == [429, 500]
        assert webhook.posts[1].time - webhook.posts[0].time >= 2
        assert "no_service" in stack.api.log.read_text()
        assert SECRET not in stack.api.log.read_text()
