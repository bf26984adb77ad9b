"""The list of commands. Each is a module with a Typer named `cli`, loaded only if asked for."""

from importlib import import_module

import typer

COMMANDS = (
    *("check", "submit", "inspect", "replay"),
    *("serve", "worker", "migrate", "token", "toolchain", "slack"),
)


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


def _diff() -> None:
    """Explain how two artifacts, or two folders of them, differ."""
    raise typer.BadParameter("`diff` must be the first word")


def run(words: list[str]) -> None:
    root = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    # Only for the help: `main` runs it without coming here.
    root.command("diff")(_diff)
    for module in words[:1] if words and words[0] in COMMANDS else COMMANDS:
        root.add_typer(import_module(f"app.cli.{module}").cli)
    root(words, prog_name="shaderaudit")
