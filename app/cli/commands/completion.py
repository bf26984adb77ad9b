"""`shaderaudit completion`: writes a shell's completion script from the commands' own parsers."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from pathlib import Path

import shtab

from app.cli.commands import make_parser
from app.cli.parsing import CommandParser


def configure(parser: CommandParser) -> None:
    parser.runs(completion).add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def completion(given: Namespace) -> None:
    """Print a completion script. For bash, put this in ~/.bashrc:
    eval "$(shaderaudit completion bash)"
    """
    parser = make_parser()
    _mark_paths(parser)
    print(shtab.complete(parser, given.shell))


def _mark_paths(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if action.type is Path or "FILE" in str(action.metavar):
            vars(action)["complete"] = shtab.DIRECTORY if action.metavar == "FOLDER" else shtab.FILE
        for inner in action.choices.values() if isinstance(action, _SubParsersAction) else ():
            _mark_paths(inner)
