"""Writes docs/options.md from the commands' own parsers. Run it after changing an option."""

import inspect
from argparse import SUPPRESS, Action, ArgumentParser, _HelpAction, _SubParsersAction
from collections.abc import Iterator
from pathlib import Path

from app.cli.commands import make_parser

PAGE = Path(__file__).resolve().parents[1] / "docs" / "options.md"
HEAD = """\
# Commands and options

`scripts/option_reference.py` generates this page from what `--help` shows. Results go to stdout and
progress to stderr.
"""


def page() -> str:
    root = make_parser()
    commands = dict(_commands(root))
    check, submit = commands["check"], commands["submit"]
    shared = [row for row in _rows(check) if row in _rows(submit)]
    blocks = [HEAD.strip(), str(root.epilog), "## check and submit", _table(shared)]
    for name, parser in commands.items():
        blocks += [f"## {name}", inspect.cleandoc(parser.description or "")]
        if parser.usage:
            blocks.append(f"`{parser.usage % {'prog': f'shaderaudit {name}'}}`")
        rows = _rows(parser)
        if parser in (check, submit):
            blocks.append("It takes [the shared options](#check-and-submit), and these:")
            rows = [row for row in rows if row not in shared]
        if rows:
            blocks.append(_table(rows))
    return "\n\n".join(blocks) + "\n"


def _commands(parser: ArgumentParser, name: str = "") -> Iterator[tuple[str, ArgumentParser]]:
    """Gives each command that can be run, under a name such as `token create`."""
    groups = [action for action in parser._actions if isinstance(action, _SubParsersAction)]
    if not groups:
        yield name.strip(), parser
    for group in groups:
        for word, inner in group.choices.items():
            yield from _commands(inner, f"{name} {word}")


def _rows(parser: ArgumentParser) -> list[str]:
    shown = (a for a in parser._actions if a.help != SUPPRESS and not isinstance(a, _HelpAction))
    return [f"| `{_spelling(action)}` | {_meaning(action)} |" for action in shown]


def _spelling(action: Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    value += "..." * (action.nargs in ("*", "+"))
    return f"{', '.join(action.option_strings)} {value}".strip()


def _meaning(action: Action) -> str:
    sentences = [(action.help or "") % vars(action)]
    if action.choices:
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in action.choices)}.")
    if action.required and action.option_strings:
        sentences.append("Required.")
    return " ".join(sentences).strip().replace("|", "\\|")


def _table(rows: list[str]) -> str:
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
