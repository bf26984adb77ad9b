"""The `shaderaudit` command: one module for each command, loaded only when it is asked for."""

import sys
from importlib import import_module

import typer

from app.cli.exits import TROUBLE, TroubleError

# Each module has a Typer named `cli`. `diff` must start quickly and run on Windows, so it may
# not pay for the server's imports.
COMMANDS = {
    "check": "check",
    "submit": "submit",
    "diff": "diff",
    "inspect": "inspect",
    "replay": "replay",
    "serve": "serve",
    "worker": "worker",
    "migrate": "migrate",
    "token": "token",
    "toolchain": "toolchain",
    "slack": "slack",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shaderaudit {version('shaderaudit')}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Find shader and bitcode builds that are not reproducible, and explain why.

    Exit status: 0 equal or passed, 1 differences or lints, 2 trouble.
    """


def main() -> None:
    root = typer.Typer(
        callback=_root, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    asked = COMMANDS.get(sys.argv[1]) if len(sys.argv) > 1 else None
    for module in [asked] if asked else COMMANDS.values():
        root.add_typer(import_module(f"app.cli.{module}").cli)
    try:
        root(prog_name="shaderaudit")
    except (TroubleError, OSError) as error:
        from app.reports.terminal import printable

        print(f"shaderaudit: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(TROUBLE)
