"""Picks each compile once out of all the programs that a build starts.

One compile is often several processes: a cache, a wrapper, the compiler and its own children.
The command that is kept is the one whose arguments say what was compiled, and how.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from app.inputs.catalog import Catalog, compiler_behind, may_compile, reads_pipe
from app.inputs.compiles import CommandFiles
from app.inputs.paths import joined
from app.inputs.shell import SHELLS, Invocation, is_launcher, unwrapped
from app.recording.watcher import Execution
from workers.commands.words import expand_located
from workers.compilers.arguments import CommandError
from workers.compilers.families import CACHES, family_of, toolchain_name

# What CMake, Meson and autoconf compile to learn about the compiler.
_PROBE = re.compile(
    r"CMakeFiles/(CMakeScratch|CMakeTmp|[\d.]+[^/]*/CompilerId|_CMake|cmTC_|Find[A-Z]\w*/|ShowInc)"
    r"|/meson-private\b|\bconftest\.\w+"
)
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|perl|ruby|node|lua|java|dotnet|mono|pwsh")

Stamp = tuple[int, int] | None


def stamp(path: str) -> Stamp:
    """Gives a file's size and time of change, or None if there is no such file."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@dataclass(slots=True)
class SeenCommand:
    invocation: Invocation
    is_compiler: bool
    is_wrapper: bool
    """It probably leaves the work to another program, which then takes its place."""
    files: CommandFiles = field(default_factory=lambda: CommandFiles([], [], []))
    inputs: dict[str, Stamp] = field(default_factory=dict)
    """The files that it names to be read, as they were when it started."""
    makes_code: bool = True
    """False for a probe, a link or a scan."""
    is_replaced: bool = False
    """A program that it started turned out to be the compile."""
    helper_of: "SeenCommand | None" = None
    """The unknown compiler that it seems to be a part of, as `cc1` is of `gcc`."""

    @property
    def counts(self) -> bool:
        stands_alone = self.helper_of is None or self.helper_of.is_replaced
        return self.makes_code and stands_alone and not self.is_replaced

    def yields_to(self, program: str, is_compiler: bool) -> bool:
        """Says whether a program that it starts, rather than itself, is the compile."""
        if self.is_compiler:
            return self.is_wrapper and is_compiler
        passes_on = toolchain_name(program) in map(toolchain_name, self.invocation.words[1:])
        return is_compiler or self.is_wrapper or passes_on


class Recorder:
    def __init__(self, catalog: Catalog) -> None:
        self.commands: list[SeenCommand] = []
        self.unseen = Counter[str]()
        """How often each process started a program that could not be seen."""
        self.logs: Sequence[Path] | None = None
        """Where the commands came from, if the build could not be watched."""
        self._catalog = catalog
        self._processes: dict[Hashable, SeenCommand] = {}
        self._compiler_behind = cache(compiler_behind)

    def missed(self, name: str) -> None:
        self.unseen[name] += 1

    def read_logs(self, logs: Sequence[Path]) -> None:
        self.logs = logs

    def started(self, execution: Execution) -> None:
        program, args = self._compiler_behind(execution.program), execution.words[1:]
        is_cached = Path(os.path.realpath(program)).name in CACHES
        if is_cached:
            # On a hit no compiler runs, and on a miss it is given other arguments.
            if Path(program).name in CACHES:
                program, *args = unwrapped([program, *args])[0]
            program = self._compiler_behind(_behind_cache(program, execution))
        if is_launcher(program) or toolchain_name(program) in SHELLS:
            return
        args = _with_responses(args, execution.directory)
        is_compiler = self._catalog.is_compiler(program)
        if not (is_compiler or may_compile([program, *args])):
            return

        lineage = execution.lineage()
        outer = next(filter(None, (self._processes.get(process.key) for process in lineage)), None)
        # A cache's server does the work of commands that were seen already.
        if any(process.name in CACHES for process in lineage):
            return
        is_helper = outer is not None and not outer.yields_to(program, is_compiler)
        if outer and is_helper and outer.is_compiler:
            return
        words = [self._catalog.name(program), *args]
        is_registered = is_compiler and not family_of(program)
        is_wrapper = not (is_cached or is_registered) and _is_script(program)
        command = SeenCommand(Invocation(words, execution.directory), is_compiler, is_wrapper)
        if is_compiler:
            self._describe(command, execution.environment())
        if is_helper:
            command.helper_of = outer
        elif outer and command.makes_code:
            outer.is_replaced = True
        if _PROBE.search(" ".join([f"{execution.directory}/", *args])):
            command.makes_code = False
        self.commands.append(command)
        self._processes |= {process.key: command for process in lineage[:1]}

    def _describe(self, command: SeenCommand, environment: Mapping[str, str]) -> None:
        words, directory = command.invocation.words, command.invocation.directory
        family = self._catalog.family(words)
        arguments = family.read(words[1:])
        # No other variable is kept, since the environment of CI holds secrets.
        env = {name: environment[name] for name in family.variables if name in environment}
        command.invocation = Invocation(words, directory, env)
        command.makes_code = self._catalog.compiles(words, arguments) or reads_pipe(words)
        command.files = files = CommandFiles.of(family, arguments, directory)
        command.inputs = {path: stamp(path) for path in (*files.sources, *files.reads)}


def _behind_cache(program: str, execution: Execution) -> str:
    """Finds the compiler as a cache does: the first on PATH that is not the cache's own link."""
    named = joined(execution.directory, program) if "/" in program else None
    folders = execution.environment().get("PATH", os.defpath).split(os.pathsep)
    name = Path(program).name
    on_path = (shutil.which(name, path=joined(execution.directory, f)) for f in folders)
    found = filter(None, (named, *on_path))
    return next((p for p in found if Path(os.path.realpath(p)).name not in CACHES), program)


def _with_responses(args: Sequence[str], directory: str) -> Sequence[str]:
    """Puts in the words of response files, which a build often deletes at once."""

    def locate(name: str) -> tuple[str, Path]:
        path = Path(directory, name)
        # Reading a pipe would take its words from the compiler.
        if not path.is_file() or path.is_relative_to("/dev") or path.is_relative_to("/proc"):
            raise CommandError(f"{name} is not a file")
        return name, path

    with suppress(CommandError):
        return expand_located(args, locate)[0]
    return args


def _is_script(program: str) -> bool:
    with suppress(OSError), Path(program).open("rb") as file:
        return file.read(2) == b"#!" or bool(_INTERPRETER.fullmatch(Path(program).name))
    return False
