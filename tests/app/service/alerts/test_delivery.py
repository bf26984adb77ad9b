import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from app.cli import run
from app.service import alerts
from app.service.store.tables import Project
from tests.support.reports import differing
from tests.support.slack import SECRET, Webhook, words


def queue(studio, *branches, project="engine"):
    for branch in branches:
        studio.end_job([differing("a")], branch=branch, project=project)


def branches(webhook):
    return [words(message).split("`")[1] for message in webhook.accepted]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_webhook_gets_one_message_a_second_in_order_even_from_two_projects(studio, webhook):
    studio.add_project("tools", webhook.url)
    queue(studio, "1")
    queue(studio, "2", project="tools")
    queue(studio, "3")

    seen = []
    for seconds in (0, 0, 0.9, 0.1, 0.5, 0.5, 5):
        studio.deliver(after=seconds)
        seen.append("".join(branches(webhook)))

    assert seen == ["1", "1", "1", "12", "12", "123", "123"]
    assert [row.state for row in studio.outbox()] == ["sent"] * 3


def test_retry_after_holds_back_that_webhook_and_no_other(studio, webhook):
    webhook.answers = [(429, "rate_limited", {"Retry-After": "30"})]
    with Webhook() as other:
        studio.add_project("tools", other.url)
        queue(studio, "1", "2")
        queue(studio, "3", "4", project="tools")
        studio.deliver()
        studio.deliver(after=29)
    assert (len(webhook.posts), branches(other)) == (1, ["3", "4"])

    studio.deliver(after=1)
    studio.deliver(after=1)
    assert branches(webhook) == ["1", "2"]


def test_transient_errors_are_retried_at_growing_intervals(studio, webhook):
    dropped = (None, "", {})
    webhook.answers = [(500, "rollup_error", {}), dropped, (429, "", {"Retry-After": "soon"})]
    queue(studio, "1")

    attempts = []
    for _ in range(8):
        studio.deliver(after=1)
        attempts.append(len(webhook.posts))

    assert attempts == [1, 2, 2, 3, 3, 3, 3, 4]
    assert [(row.state, row.error) for row in studio.outbox()] == [("sent", None)]


def test_a_message_is_given_up_after_a_day(studio, webhook):
    webhook.usual = (503, "", {})
    queue(studio, "1")

    studio.deliver(after=23 * 3600)
    assert studio.outbox()[0].state == "pending"
    studio.deliver(after=3600)
    (row,) = studio.outbox()
    assert row.state == "failed"
    assert row.error == "Slack answered 503 Service Unavailable; given up after a day"


@pytest.mark.parametrize(("status", "reason"), [(404, "no_service"), (410, "channel_is_archived")])
def test_a_permanent_failure_is_recorded_and_blocks_nothing(studio, webhook, status, reason):
    webhook.answers = [(status, reason, {})]
    queue(studio, "1", "2")

    for _ in range(3):
        studio.deliver(after=60)

    assert [(row.state, row.error) for row in studio.outbox()] == [
        ("failed", f"Slack answered {status} {reason}"),
        ("sent", None),
    ]
    assert len(webhook.posts) == 2


def test_unsetting_the_webhook_drops_what_is_waiting(studio, monkeypatch):
    queue(studio, "1", "2")
    studio.deliver()
    monkeypatch.setenv("SHADERAUDIT_DATABASE_URL", str(studio.database.engine.url))

    run(["slack", "unset", "--project", "engine"])

    assert [row.state for row in studio.outbox()] == ["sent"]


@pytest.mark.parametrize("answer", [(410, "", {}), (429, "", {"Retry-After": "7200"})])
def test_what_one_webhook_refused_or_held_back_goes_to_the_next(studio, webhook, answer):
    webhook.usual = answer
    queue(studio, "1", "2")
    studio.deliver()
    studio.deliver(after=2 * 86_400)

    with Webhook() as other:
        other.answers = [(503, "", {})]
        with studio.database.writing() as session:
            assert alerts.set_webhook(session, session.get(Project, 1), other.url) == 2
        for _ in range(3):
            studio.deliver(after=1)
    assert branches(other) == ["1", "2"]


def test_a_redirect_is_not_followed(studio, webhook):
    webhook.answers = [(307, "", {"Location": "/elsewhere"})]
    queue(studio, "1")
    studio.deliver()

    assert [post.path for post in webhook.posts] == [f"/services/{SECRET}"]
    assert studio.outbox()[0].state == "failed"


def test_during_a_post_the_message_is_unsent_and_no_connection_is_held(studio, webhook):
    seen = []
    pool = studio.database.engine.pool
    webhook.during = lambda: seen.append((pool.checkedout(), studio.outbox()[0].state))
    queue(studio, "1")
    studio.deliver()

    assert seen == [(0, "pending")]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_many_senders_post_a_message_once(studio, webhook):
    queue(studio, "1", "2")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(alerts.deliver_due, [studio.database] * 8))

    assert branches(webhook) == ["1"]


def test_a_message_that_is_being_posted_again_cannot_be_queued_a_second_time(studio, webhook):
    webhook.answers = [(503, "", {})]
    queue(studio, "1")
    studio.deliver()
    studio.time += timedelta(seconds=2)
    under_way = []
    alerts.deliver_due(studio.database, start=under_way.append)

    with studio.database.writing() as session:
        alerts.send_again(session, 1)
    studio.deliver()
    (post,) = under_way
    post()

    assert branches(webhook) == ["1"]
    assert [row.state for row in studio.outbox()] == ["sent"]


def test_a_message_whose_sender_died_is_sent_when_its_claim_runs_out(studio, webhook):
    def die(*_):
        raise SystemExit

    queue(studio, "1", "2")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("app.service.alerts.post", die)
        studio.deliver()

    studio.deliver(after=44)
    assert webhook.posts == []
    studio.deliver(after=1)
    assert branches(webhook) == ["1"]


def test_the_url_reaches_no_log_and_no_recorded_error(studio, webhook, caplog):
    caplog.set_level(logging.DEBUG)
    webhook.answers = [(None, "", {}), (404, f"Cannot POST /services/{SECRET}", {})]
    queue(studio, "1")

    errors = []
    for _ in range(2):
        studio.deliver(after=1)
        errors.append(studio.outbox()[0].error)

    assert errors == [
        "Slack could not be reached (RemoteProtocolError)",
        "Slack answered 404 Not Found",
    ]
    assert errors[1] in caplog.text
    assert SECRET.rpartition("/")[2] not in caplog.text
