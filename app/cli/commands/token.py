"""`shaderaudit token`: manages tokens, where the server's database can be reached."""

import sys
from argparse import Namespace

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser, number
from app.reports.terminal import print_json, print_table, printable
from app.service import tokens
from app.service.context import existing_service
from app.service.store.tables import TokenKind
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    creating, listing, revoking = parser.subcommands(create=create, list=list_tokens, revoke=revoke)
    add = creating.add_argument
    covers = "Its project, which is created if it is new. Repeatable."
    add("--project", action="append", metavar="NAME", help=covers)
    add("--read-only", action="store_true", help="It cannot submit.")
    add("--worker", action="store_true", help="It is for workers, and has no project.")
    add("--name", metavar="TEXT", default="", help="What it is for, as `token list` will show.")
    listing.add_argument("--project", metavar="NAME", help="List only this project's tokens.")
    listing.add_format()
    revoking.add_argument("token_id", **number(1, metavar="ID"), help="From `token list`.")


def create(given: Namespace) -> None:
    """Print a new token. It is not stored, so it cannot be shown again."""
    project, *further = given.project or [None]
    worker, read_only = given.worker, given.read_only
    if worker == (project is not None) or (worker and read_only):
        raise TroubleError("give either --project NAME, perhaps with --read-only, or --worker")
    kind = TokenKind.WORKER if worker else TokenKind.READ if read_only else TokenKind.WRITE
    with existing_service(load_settings()).database.writing() as session:
        secret = tokens.create(session, kind, project, printable(given.name), further)
    print(secret)


def list_tokens(given: Namespace) -> None:
    """List tokens by their id and first characters."""
    with existing_service(load_settings()).database.reading() as session:
        found = tokens.list_all(session, given.project)
        rows = [
            {
                "id": token.id,
                "project": token.project.name if token.project else None,
                "kind": token.kind.value,
                "prefix": token.prefix,
                "created": token.created_at.date().isoformat(),
                "revoked": token.revoked_at.date().isoformat() if token.revoked_at else None,
                "name": token.name,
                "projects": list(token.projects),
            }
            for token in found
        ]
    if given.format == "json":
        print_json({"tokens": rows})
    elif rows:
        for row, token in zip(rows, found, strict=True):
            row["project"] = ", ".join(token.projects)
            del row["projects"]
        cells = ([value or "-" for value in row.values()] for row in rows)
        print_table([map(str.upper, rows[0]), *cells])
    else:
        print("No tokens yet: make one with `shaderaudit token create`.", file=sys.stderr)


def revoke(given: Namespace) -> None:
    """End a token, and the dashboard sessions that it opened."""
    with existing_service(load_settings()).database.writing() as session:
        token = tokens.revoke(session, given.token_id)
        about = filter(None, [token.prefix, token.name, ", ".join(token.projects) or "workers"])
    print(f"Token {token.id} is revoked ({'; '.join(about)}).", file=sys.stderr)
