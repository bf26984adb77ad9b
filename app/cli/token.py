"""`shaderaudit token`: run where the server's database can be reached."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.exits import TroubleError
from app.cli.listing import Form, FormOption, print_json
from app.reports.terminal import printable

if TYPE_CHECKING:
    from app.store.database import Database

commands = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens.")
cli = typer.Typer()
cli.add_typer(commands, name="token")


def _database() -> "Database":
    from app.service.context import open_service
    from app.settings import load_settings

    return open_service(load_settings()).database


@commands.command()
def create(
    project: Annotated[str | None, typer.Option(help="Created if it is new.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="It cannot submit.")] = False,
    worker: Annotated[bool, typer.Option("--worker", help="For workers, not a project.")] = False,
    name: Annotated[str, typer.Option(help="What it is for, shown by `token list`.")] = "",
) -> None:
    """Print a new token. It is not stored, so it cannot be shown again."""
    from app.service import tokens
    from app.store.tables.access import TokenKind

    if worker == (project is not None) or (worker and read_only):
        raise TroubleError("give either --project NAME, perhaps with --read-only, or --worker")
    kind = TokenKind.WORKER if worker else TokenKind.READ if read_only else TokenKind.WRITE
    with _database().writing() as session:
        secret = tokens.create(session, kind, project, printable(name))
    print(secret)


@commands.command("list")
def list_tokens(
    project: Annotated[str | None, typer.Option(help="Only this project's.")] = None,
    form: FormOption = Form.TEXT,
) -> None:
    """List tokens by their id and first characters."""
    from app.service import tokens

    with _database().reading() as session:
        rows = [
            {
                "id": token.id,
                "project": token.project.name if token.project else None,
                "kind": token.kind.value,
                "prefix": token.prefix,
                "created": token.created_at.date().isoformat(),
                "revoked": token.revoked_at.date().isoformat() if token.revoked_at else None,
                "name": token.name,
            }
            for token in tokens.list_all(session, project)
        ]
    if form is Form.JSON:
        print_json({"tokens": rows})
    elif rows:
        table = [[key.upper() for key in rows[0]]]
        table += [[str(value or "-") for value in row.values()] for row in rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
    else:
        typer.echo("No tokens yet: make one with `shaderaudit token create`.", err=True)


@commands.command()
def revoke(token_id: Annotated[int, typer.Argument(metavar="ID", min=1, max=2**31 - 1)]) -> None:
    """End a token, and the dashboard sessions that it opened."""
    from app.service import tokens

    with _database().writing() as session:
        tokens.revoke(session, token_id)
    typer.echo(f"Token {token_id} is revoked.", err=True)
