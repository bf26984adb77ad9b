"""`shaderaudit slack`: an operator chooses where a project's alerts go."""

import getpass
import json
import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service import alerts, tokens
from app.service.alerts import trial_message
from app.service.context import existing_service
from app.service.store.tables import Project
from bitcode.wording import counted
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    commands = parser.subcommands(set=set_webhook, unset=unset, test=test)
    for each in commands:
        each.add_argument("--project", metavar="NAME", required=True, help="As in `token create`.")
    # Stray words are taken in so that the parser's own error cannot echo a URL.
    commands[0].add_argument("stray", nargs="*", help=SUPPRESS)


def set_webhook(given: Namespace) -> None:
    """Set the incoming webhook. Its URL is a secret, so it is read from a prompt or stdin."""
    if given.stray:
        raise TroubleError(
            "give the URL at the prompt or on stdin: "
            "an argument stays in the shell's history, and other users can see it"
        )
    with _changing(given.project):
        pass  # Nobody should type a secret for a project that is not there.
    if sys.stdin.isatty():
        typed = getpass.getpass("The webhook's URL (not shown): ")
    else:
        typed = sys.stdin.buffer.read(10_000).decode("utf-8-sig", "replace")
    url = alerts.checked_url(typed)
    with _changing(given.project) as (session, project):
        waiting = alerts.set_webhook(session, project, url)
    print(f"Alerts for {given.project} are on. Try them with `shaderaudit slack test`.")
    if waiting:
        print(f"{counted(waiting, 'alert')} that Slack had not taken will go there now.")


def unset(given: Namespace) -> None:
    """Forget the webhook, and drop the alerts that are still waiting."""
    with _changing(given.project) as (session, project):
        alerts.set_webhook(session, project, None)
    print(f"Alerts for {given.project} are off.")


def test(given: Namespace) -> None:
    """Send a trial message now, and show Slack's answer."""
    with _changing(given.project) as (_, project):
        url = project.slack_webhook
    if not url:
        raise TroubleError(f"{given.project} has no webhook: run `shaderaudit slack set` first")
    alerts.post(url, json.dumps(trial_message(given.project)))
    print("Slack accepted the trial message.")


@contextmanager
def _changing(name: str) -> Iterator[tuple[Session, Project]]:
    with existing_service(load_settings()).database.writing() as session:
        yield session, tokens.project_called(session, name)
