"""Finds the programs that a line of shell or batch starts, with their folders and variables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from app.inputs.catalog import compiler_beside_source
from app.inputs.paths import joined
from workers.commands.words import split
from workers.compilers.arguments import CommandError
from workers.compilers.families import CACHES, toolchain_name

SHELLS = frozenset(("sh", "bash", "dash", "zsh"))

# Not one that is escaped, nor the & of a redirection such as 2>&1.
_SEPARATOR = re.compile(r"&&|\|\||(?<![\\^])(?:[;|]|(?<![<>])&(?!>))")
# A noncharacter. A pair of them with a space between shows whether a place is inside quotes.
_MARK = "\ufdd0"
_BREAK = f"{_MARK} {_MARK}"
_VALUED = ("-D", "/D", "-I", "/I")
_BUILT_IN = frozenset(("cd", "chdir", "pushd", "popd", "export", "set", "unset", ":"))
# Programs that only start the rest of their command line.
_LAUNCHERS = CACHES | {"env", "exec", "call", "time", "nice", "nohup", "wine", "wine64"}
# The progress mark of `ninja -v`, the project mark of MSBuild, the @ that silences a batch line.
_PRELUDE = re.compile(r"\s*(?:\[\d+/\d+\]\s*|\d+(?::\d+)?>\s*)?@?")
# MSBuild prints `C:\Program Files (x86)\Windows Kits\10\bin\x64\tool.exe` with no quotes.
_UNQUOTED_PROGRAM = re.compile(r'^[A-Z]:[\\/](?:(?! [-/])[^"<>|&:*?]){1,260}?\.exe(?!\S)', re.I)
# What MSBuild's most detailed log ends each line with.
_TASK_MARK = re.compile(r" \(TaskId:\d+\)$")
# cmd drops the outermost quotes and keeps the inner ones, which no splitter would.
_CMD = re.compile(r'"?(?:[^"\s]*[\\/])?cmd(?:\.exe)?"?(?:\s+/[a-bd-z]\S*)*\s+/c\s+(.*)', re.I)
_REDIRECTION = re.compile(r"[012&]?(?:>>?|<)(.*)", re.DOTALL)
_MOVES_DATA = re.compile(r"\s(?:<|1?>(?!&|\s*(?:/dev/null|nul\b))|\|(?!\|))", re.IGNORECASE)
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|perl|ruby|node|lua|(ba|da|z)?sh")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)


@dataclass(frozen=True, slots=True)
class Invocation:
    words: Sequence[str]
    directory: str
    """As it was written: absolute, or from the folder in which the input starts."""
    env: Mapping[str, str] = field(default_factory=dict)
    is_garbled: bool = False
    """Its line has an open quote, so these words are only a guess."""
    is_redirected: bool = False
    """Its line also has a redirection or a pipe, which these words lack."""


@dataclass(frozen=True, slots=True)
class ShellState:
    """What one command of a script leaves for the next."""

    directory: str = "."
    env: Mapping[str, str] = field(default_factory=dict)
    pushed: tuple[str, ...] = ()
    """The directories to which `popd` goes back, the next one last."""


def read_line(line: str, state: ShellState) -> tuple[list[Invocation], ShellState]:
    """Gives what the line starts, and the state that it ends in."""
    line = _UNQUOTED_PROGRAM.sub(r'"\g<0>"', _PRELUDE.sub("", line, count=1).strip())
    line = _TASK_MARK.sub("", line) if line.endswith(")") else line
    if wrapped := _CMD.fullmatch(line):
        line = wrapped[1]
        line = line[1:-1] if line[:1] == line[-1:] == '"' else line
    found = []
    for command in _commands(line):
        name = toolchain_name(command[0]).lower()
        match [name, *command[1:]]:
            case _ if name in _BUILT_IN and compiler_beside_source(command):
                # It may hide a compile, which must be reported as skipped.
                found += started_by(command, state)
            case ["cd" | "pushd" | "chdir", *rest] if rest:
                # cmd's `cd` needs no quotes around a name with spaces.
                folder = " ".join(word for word in rest if word not in ("/D", "/d"))
                pushed = (*state.pushed, state.directory) if name == "pushd" else state.pushed
                state = ShellState(joined(state.directory, folder), state.env, pushed)
            case ["popd", *_] if state.pushed:
                state = ShellState(state.pushed[-1], state.env, state.pushed[:-1])
            case ["export", *assignments]:
                state = _assigned(state, assignments)
            case ["set", *rest]:
                state = _assigned(state, [" ".join(rest)])
            case ["unset", *names]:
                state = replace(state, env={k: v for k, v in state.env.items() if k not in names})
            case [":"]:
                pass
            case _:
                found += started_by(command, state)
    if _MOVES_DATA.search(line):
        found = [replace(each, is_redirected=True) for each in found]
    return found, state


def started_by(words: Sequence[str], state: ShellState) -> list[Invocation]:
    """Gives what one command starts, which is more than one program only under `sh -c`."""
    words, state = unwrapped(words, state)
    if (
        len(words) == 3
        and re.fullmatch("-[a-z]*c", words[1])
        and toolchain_name(words[0]) in SHELLS
    ):
        return read_line(words[2], state)[0]
    return [Invocation(words, state.directory, state.env)]


def programs_run(words: Sequence[str]) -> list[tuple[str, ...]]:
    """Names each program that a command starts, and after an interpreter its script too."""
    try:
        commands = [each.words for each in started_by(words, ShellState())] or [words]
    except (CommandError, RecursionError):
        commands = [words]
    found = []
    for program, *args in commands:
        names = [toolchain_name(program)]
        if _INTERPRETER.fullmatch(names[0]) and not {"-c", "-e"}.intersection(args):
            names += map(toolchain_name, [word for word in args if word[:1] != "-"][:1])
        found.append(tuple(names))
    return found


def is_launcher(program: str) -> bool:
    return toolchain_name(program) in _LAUNCHERS


def unwrapped(
    words: Sequence[str], state: ShellState | None = None
) -> tuple[Sequence[str], ShellState]:
    """Takes `ccache`, `env`, `cmake -E env`, `NAME=value` and their like off a command's start."""
    state = state or ShellState()
    if words and not (is_launcher(words[0]) or "=" in words[0] or "cmake" in words[0].lower()):
        return words, state
    directory, env, at = state.directory, dict(state.env), 0
    while at < len(words) - 1:
        word, size = words[at], 1
        name, _, value = word.partition("=")
        match words[at : at + 4]:
            case _ if _ASSIGNMENT.match(word):
                env[name] = value
            case [_, "-E", "env" | "time", _] if toolchain_name(word) == "cmake":
                size = 3
            case [_, "-E", "__run_co_compile", _] if "--" in words[at:]:
                # CMake runs a checker such as clang-tidy, and then the compile that follows `--`.
                size = words.index("--", at) + 1 - at
            case [_, "-E", "chdir", folder] if toolchain_name(word) == "cmake":
                directory, size = joined(directory, folder), 4
            case ["-i" | "-" | "--ignore-environment", *_] if at:
                env.clear()
            case ["-u" | "--unset" | "-C" | "--chdir" | "-n", value, *_] if at:
                size = 2
            case _ if not (is_launcher(word) or (at and name in ("--", "--unset", "--chdir"))):
                break
        if name in ("-u", "--unset"):
            env.pop(value, None)
        elif name in ("-C", "--chdir"):
            directory = joined(directory, value)
        at += size
    return (words[at:], ShellState(directory, env)) if at < len(words) else (words, state)


def _assigned(state: ShellState, assignments: Sequence[str]) -> ShellState:
    """A value that only the shell can work out, as in `PATH=$PATH:tools`, is not set."""
    found = filter(None, map(_ASSIGNMENT.fullmatch, assignments))
    plain = {each[1]: each[2] for each in found if not re.search("[$%`]", each[2])}
    return replace(state, env={**state.env, **plain})


def _commands(line: str) -> Iterator[list[str]]:
    """Splits a line at its unquoted separators, and gives each command without its redirections."""
    try:
        words = split(_SEPARATOR.sub(rf"\g<0>{_BREAK}", line))
    except CommandError as error:
        raise CommandError(str(error).replace(_BREAK, "")) from None
    command: list[str] = []
    kept = ""
    for word, after in pairwise([*words, ""]):
        if word == _MARK and not kept:
            continue
        word, kept = kept + word.replace(_BREAK, "").removeprefix(_MARK), ""
        if word == "#":
            break
        if not word.endswith(_MARK):
            command.append(word)
            continue
        size = 2 if word[-3:-1] in ("&&", "||") else 1
        text, separator = word[: -size - 1], word[-size - 1 : -1]
        if _is_in_value(command, text, separator, goes_on=after != _MARK):
            kept = text + separator
        else:
            yield from filter(None, [_without_redirections([*command, *filter(None, [text])])])
            command = []
    yield from filter(None, [_without_redirections(command)])


def _is_in_value(command: list[str], text: str, separator: str, *, goes_on: bool) -> bool:
    """Says whether a separator after `text` is part of its word: logs print `-DX=a;b` unquoted."""
    if not text or len(separator) > 1 or command[:1] == ["export"]:
        return False
    if command and command[0].lower() == "set":
        return separator == ";" and "=" in " ".join([*command, text])
    if "=" in text:
        return goes_on or separator == ";"
    return goes_on and (text[:2] in _VALUED or (bool(command) and command[-1] in _VALUED))


def _without_redirections(words: list[str]) -> list[str]:
    kept = []
    rest = iter(words)
    for word in rest:
        if not (redirection := _REDIRECTION.fullmatch(word)):
            kept.append(word)
        elif not redirection[1]:
            next(rest, None)
    return kept
