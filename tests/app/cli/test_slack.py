import io
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest
from sqlalchemy import select

from app.cli import run
from app.cli.exits import TroubleError
from app.service import tokens
from app.service.context import open_service
from app.service.store.tables import Project, TokenKind
from tests.support.slack import SECRET, Webhook, words
from workers.settings import load_settings


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Makes the project `game`, and gives a function that reads its webhook."""
    monkeypatch.setenv("SHADERAUDIT_HOME", str(tmp_path))
    database = open_service(load_settings()).database
    with database.writing() as session:
        tokens.create(session, TokenKind.WRITE, "game")

    def read():
        with database.reading() as session:
            return session.scalar(select(Project.slack_webhook))

    return read


def slack(*args, project="game", stdin=""):
    """What the command prints, or its error."""
    typed = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with redirect_stdout(io.StringIO()) as output, patch("sys.stdin", typed):
        try:
            assert run(["slack", *args, "--project", project]) == 0
        except TroubleError as error:
            output.write(f"error: {error}")
    said = output.getvalue()
    assert SECRET not in said
    return said


def test_a_webhook_is_set_tried_and_unset(stored):
    with Webhook() as webhook:
        slack("set", stdin=f"\ufeff {webhook.url}\r\n\r\n".encode())
        assert stored() == webhook.url
        assert slack("test") == "Slack accepted the trial message.\n"
        assert "`game`" in words(webhook.accepted[0])

        webhook.usual = (410, "channel_is_archived", {})
        assert slack("test") == "error: Slack answered 410 channel_is_archived"

    slack("unset")
    assert stored() is None
    assert "game has no webhook" in slack("test")


def test_a_url_that_is_not_https_or_not_on_stdin_is_refused_unshown(stored):
    url = f"https://hooks.example.com/services/{SECRET}"

    for typed in ("", SECRET, f"{url} {url}", f"https://[{SECRET}", url.encode("utf-16")):
        assert "error: that is not a URL" in slack("set", stdin=typed)
    for start in ("http://hooks.example.com", "http://localhost.example.com", "ftp://localhost"):
        assert "must start with https://" in slack("set", stdin=f"{start}/{SECRET}")
    assert "error: give the URL at the prompt or on stdin" in slack("set", url)
    assert "no project is called gaem (there are game)" in slack("set", project="gaem", stdin=url)
    assert stored() is None
