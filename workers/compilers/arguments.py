"""Groups a command's words into arguments, and says what each is for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice, takewhile

from workers.errors import TroubleError


class Use(Enum):
    SETTING = auto()
    SOURCE = auto()
    READ = auto()
    """A file that is read, but is not what is compiled."""
    SEARCH = auto()
    """A folder in which includes are sought."""
    OUTPUT = auto()
    SIDE_OUTPUT = auto()
    """A file that may be written beside the code. It is compared if it is."""
    PREFIX = auto()
    """The OLD of an `OLD=NEW` that rewrites recorded paths."""
    ASIDE = auto()
    """Asks for a depfile or a log. It is dropped, and the report says so."""


class Quoting(Enum):
    """How a program splits the text of a response file into words."""

    LENIENT = auto()
    """As a typed command is split, with `#` comments. For compilers that have no rules for it."""
    GNU = auto()
    """A backslash escapes any character, inside both kinds of quotes too."""
    WINDOWS = auto()
    """Only double quotes count, and a backslash is special only before one."""
    LINES = auto()
    """Each line is one word."""


@dataclass(frozen=True, slots=True)
class Argument:
    option: str
    """In its usual spelling; empty for a source."""
    value: str
    """Its last value, which is the end of the last of `words`."""
    words: tuple[str, ...]
    use: Use
    complete: bool = True
    """False if the command ends before its values do."""

    def with_value(self, value: str) -> "Argument":
        last = self.words[-1].removesuffix(self.value) + value
        return replace(self, value=value, words=(*self.words[:-1], last))


def uses(**options: str) -> dict[str, Use]:
    """Makes a table from lists of options, as in `uses(search="-I", output="-o --output")`."""
    return {name: Use[use.upper()] for use, names in options.items() for name in names.split()}


def values(arguments: Sequence[Argument], use: Use) -> list[str]:
    return [argument.value for argument in arguments if argument.use is use]


@dataclass(frozen=True, slots=True)
class Options:
    """The options of a family that take values or are dropped. All others are single words."""

    separate: Mapping[str, Use]
    """Options whose value may be the next word."""
    joined: Mapping[str, Use]
    """Options whose value may follow in the same word. The first that fits is taken."""
    asides: frozenset[str] = frozenset()
    variadic: str = ""
    """Matches the options that take any number of stages, numbers and names, none with a dot."""
    forwarder: str | None = None
    """An option that stands before each word of another, as in `-Xclang -include -Xclang FILE`."""

    def read(self, args: Sequence[str]) -> Iterator[Argument]:
        joined = tuple(self.joined)
        at = 0
        while at < len(args):
            word = args[at]
            passed_on = tuple(args[at : at + 4])
            if passed_on[::2] == (self.forwarder,) * 2 and passed_on[1] in self.separate:
                use = self.separate[passed_on[1]]
                argument = Argument(word, passed_on[-1], passed_on, use, len(passed_on) == 4)
            elif word in self.separate:
                words, use = passed_on[:2], self.separate[word]
                argument = Argument(word, "".join(words[1:]), words, use, len(words) == 2)
            elif self.variadic and re.fullmatch(self.variadic, word):
                rest = takewhile(re.compile(r"\w+").fullmatch, islice(args, at + 1, None))
                argument = Argument(word, "", (word, *rest), Use.SETTING)
            elif word.startswith(joined):
                option = next(filter(word.startswith, joined))
                argument = Argument(option, word[len(option) :], (word,), self.joined[option])
            elif word.startswith("-"):
                use = Use.ASIDE if word in self.asides else Use.SETTING
                argument = Argument(word, "", (word,), use)
            else:
                argument = Argument("", word, (word,), Use.SOURCE)
            yield argument
            at += len(argument.words)


class CommandError(TroubleError):
    pass
