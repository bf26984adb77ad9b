import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from app.cli.exits import TroubleError
from app.cli.slack import cli
from app.service import tokens
from app.service.context import open_service
from app.settings import load_settings
from app.store.tables.access import Project, TokenKind
from tests.support.slack import SECRET, Webhook, words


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


def slack(*args, project="game", stdin=None):
    """What the command prints, or its error."""
    result = CliRunner().invoke(cli, ["slack", *args, "--project", project], input=stdin)
    assert result.exit_code == 0 or isinstance(result.exception, TroubleError), result.exception
    said = result.output + (f"error: {result.exception}" if result.exception else "")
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
