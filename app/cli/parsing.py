"""The argument parser that every command uses, and the kinds of option that several share."""

from argparse import ArgumentParser, ArgumentTypeError, HelpFormatter, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

Run = Callable[[Namespace], int | None]
"""Carries out a command. It returns the exit status, for which None means 0."""


class CommandParser(ArgumentParser):
    """An `ArgumentParser` that takes a compiler's flags as values, and options in any place."""

    takes_compilers = False
    """Its arguments name compilers, so one that comes first is no sign of a missing `--`."""

    def __init__(self, **settings: Any) -> None:
        # argparse makes a formatter for each argument, and one with no width imports shutil.
        formatter = partial(HelpFormatter, width=80)
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)

    def format_usage(self) -> str:
        self.formatter_class = HelpFormatter
        return super().format_usage()

    def format_help(self) -> str:
        self.formatter_class = HelpFormatter
        return super().format_help()

    def runs(self, run: Run) -> "CommandParser":
        """Makes `run` the function that this command calls, and its docstring the help."""
        self.description = run.__doc__
        self.set_defaults(run=run)
        return self

    def subcommands(self, **runs: Run) -> list["CommandParser"]:
        """Adds a subcommand for each keyword, and gives their parsers in the same order."""
        add = self.add_subparsers(metavar="COMMAND", required=True).add_parser
        return [add(name, help=run.__doc__).runs(run) for name, run in runs.items()]

    def take_command(self) -> None:
        """Keeps the words that follow `--` apart from the other arguments, as `command`."""
        self.set_defaults(command=[])

    def add_format(self) -> None:
        """Adds `--format`, for a command that shows something other than a job."""
        explained = "The form of the output; text by default."
        self.add_argument("--format", choices=("text", "json"), default="text", help=explained)

    def add_jobs(self) -> None:
        """Adds `--jobs`, for a command that compiles on this machine."""
        explained = "How many compiles run at once; by default, one a CPU."
        self.add_argument("-j", "--jobs", **number(1, 1024), help=explained)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._subparsers:
            return super().parse_known_args(args, namespace)
        # argparse would take the value in `--flags -Zi` for an option, unless `=` joins the two.
        options: list[str] = []
        others: list[str] = []
        words = iter(args)
        while (word := next(words, None)) is not None and word != "--":
            action = self._option_string_actions.get(word)
            if action and action.nargs is None and (value := next(words, None)) is not None:
                options.append(f"{word}={value}")
            else:
                (options if word.startswith("-") and word != "-" else others).append(word)
        if self.get_default("command") is not None:
            if not (word or self.takes_compilers) and len(args) > 1 and _is_compiler(args[0]):
                self.error(f"Put `--` before the command: {self.prog} -- {args[0]} ...")
            namespace = Namespace(command=list(words))
            if word and not namespace.command:
                self.error("A command must follow `--`.")
        others += words
        ordered = [*options, "--", *others] if others else options
        given, unknown = super().parse_known_args(ordered, namespace)
        if unknown:
            from difflib import get_close_matches

            stray = next((word for word in unknown if word != "--"), "--")
            guesses = get_close_matches(stray, self._option_string_actions, 1, 0.8)
            hint = "".join(f"; did you mean {guess}?" for guess in guesses)
            self.error(f"unexpected {stray}{hint}")
        return given, []


def _is_compiler(word: str) -> bool:
    from workers.compilers.families import family_of

    return bool(family_of(word)) and not Path(word).is_dir()


def number(least: int, most: int = 2**31 - 1, metavar: str = "N") -> dict[str, Any]:
    """Gives the settings of an argument that is a whole number in this range."""

    def whole_number(word: str) -> int:
        if not (word.strip().isdecimal() and least <= int(word) <= most):
            raise ArgumentTypeError(f"{word!r} is not a whole number from {least} to {most:,}")
        return int(word)

    return {"type": whole_number, "metavar": metavar}


def one_of(members: Iterable[str]) -> dict[str, Any]:
    """Gives the settings of an argument that is a member of a `StrEnum`."""
    named = {str(member): member for member in members}
    return {"type": lambda word: named.get(word, word), "choices": list(named)}
