"""Makes runs on Windows. Builds get a private copy of the sources and limits, but no sandbox."""

import hashlib
import os
import secrets
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from tempfile import mkdtemp

from workers.commands.step import is_search_path
from workers.compilers.arguments import Use, values
from workers.compilers.families import in_mode
from workers.executors.executor import (
    NEXT_DAY,
    Ending,
    Executor,
    Limits,
    RunRequest,
    Sandbox,
    SandboxError,
    WrittenFile,
    file_dates,
)
from workers.executors.log import Log
from workers.executors.spool import FileSpool
from workers.executors.windows.reads import folders_searched, reads_of
from workers.executors.workspace import MissingOutputError, NoRoomError, Workspace
from workers.model.conditions import Conditions, Variation
from workers.model.reads import ReadKind, is_of_the_machine
from workers.model.request import SOURCE_ROOT
from workers.model.results import WINDOWS_SANDBOX
from workers.scratch import ScratchFolder
from workers.stop import StopSignal
from workers.toolchains.toolchain import Toolchain
from workers.toolchains.windows import PYTHON, bare_environment

assert sys.platform == "win32"

from workers.executors.windows import workspace  # noqa: E402
from workers.executors.windows.kernel import JobObject  # noqa: E402
from workers.executors.windows.processes import Limit, run_command  # noqa: E402
from workers.executors.windows.workspace import SourceCopy  # noqa: E402

_OTHER_ROOT = "/another/checkout"
_Reader = Callable[[bytes], None]
_READS = "reads"
_OBSTACLES = {
    Variation.TIME: "Windows cannot give one process another clock",
    Variation.LOCALE: "Windows cannot give one process another locale",
    Variation.USER: "Windows cannot give one process another user and host name",
    Variation.ORDER: "Windows always lists a folder in the order of its names",
}


class WindowsExecutor(Executor):
    name = WINDOWS_SANDBOX
    isolated = False
    pins_heap = False
    warning = "On Windows, builds run without a sandbox, and can do all that this user can."

    def __init__(self) -> None:
        held = ExitStack()
        self._scratch = held.enter_context(ScratchFolder())
        weakref.finalize(self, held.close)
        self._idle: list[SourceCopy] = []
        self._lock = threading.Lock()
        workspace.sweep()

    def check(self) -> None:
        try:
            with JobObject(1 << 30, 1):
                pass
        except OSError as error:
            raise SandboxError(f"Windows refuses a job object: {error.strerror}") from error

    def open(
        self, first: RunRequest, sources: Path, limits: Limits, stop: StopSignal
    ) -> AbstractContextManager[Sandbox]:
        return nullcontext(_WindowsSandbox(self, sources, limits, stop))

    @contextmanager
    def copy_of(self, sources: Path) -> Iterator[SourceCopy]:
        """Lends a copy of the sources for one run."""
        with self._lock:
            copy = next((each for each in self._idle if each.sources == sources), None)
            self._idle = [each for each in self._idle if each is not copy]
        copy = copy or SourceCopy(sources, Path(mkdtemp(dir=self._scratch.path)))
        try:
            yield copy
        finally:
            with self._lock:
                self._idle.insert(0, copy)
                kept = [each for each in self._idle if each.is_pristine][: os.cpu_count() or 1]
                spare, self._idle = [each for each in self._idle if each not in kept], kept
            for each in spare:
                workspace.remove(each.home)

    def root(self, conditions: Conditions, key: str, asked: str) -> str:
        inner = _OTHER_ROOT if Variation.PATH in conditions.variations else SOURCE_ROOT
        return workspace.run_folder(key).as_posix() + inner

    def check_root(self, asked: str, toolchains: Iterable[Toolchain]) -> None:
        raise SandboxError(
            f"The sources cannot be shown at {asked}, since Windows cannot give a copy that path."
        )

    def obstacle(self, variation: Variation) -> str | None:
        if variation is Variation.CPUS and (os.cpu_count() or 1) < 2:
            return "there is only one CPU"
        return _OBSTACLES.get(variation)

    def seeds_repeat(self) -> bool:
        return True

    def surroundings(self) -> object:
        return bare_environment(), sys.getwindowsversion()[:3]

    def heap_context(self, toolchains: Iterable[Toolchain]) -> str:
        drivers = [toolchain.driver_digest() for toolchain in toolchains]
        return hashlib.sha256(
            ascii([self.surroundings(), sys.version, drivers]).encode()
        ).hexdigest()


@dataclass(frozen=True, slots=True)
class _WindowsSandbox:
    executor: WindowsExecutor
    sources: Path
    limits: Limits
    stop: StopSignal

    def run(
        self, request: RunRequest, seconds: float, spool: FileSpool
    ) -> tuple[Ending, list[WrittenFile]]:
        recipe = request.recipe
        root = Path(self.executor.root(request.conditions, recipe.key, recipe.root))
        plan = Workspace(
            self.sources,
            root,
            recipe.directory,
            recipe.step_files,
            request.files,
            file_dates(request),
            self.limits.output,
        )
        try:
            with (
                self.executor.copy_of(self.sources) as copy,
                workspace.occupy(workspace.run_folder(recipe.key), self.stop),
                copy.fresh(plan),
            ):
                run = _WindowsRun(self, copy, request, seconds, plan, spool)
                ending = run.complete(root)
            ending.not_varied = self.executor.obstacles(request.conditions.variations)
            return ending, run.files
        except OSError as error:
            raise SandboxError(f"Its copy of the sources could not be used: {error}") from error


class _WindowsRun:
    """One run, from the moment that the sources stand at its path."""

    def __init__(
        self,
        sandbox: _WindowsSandbox,
        copy: SourceCopy,
        request: RunRequest,
        seconds: float,
        plan: Workspace,
        spool: FileSpool,
    ) -> None:
        self.files: list[WrittenFile] = []
        self._limits, self._copy, self._stop = sandbox.limits, copy, sandbox.stop
        self._request, self._seconds, self._plan, self._spool = request, seconds, plan, spool
        self._recipe, self._conditions = recipe, conditions = request.recipe, request.conditions
        root = sandbox.executor.root(conditions, recipe.key, recipe.root)
        self._args = [step.at(root)[1:] for step in recipe.steps]
        self._variables = recipe.variables_at(root)
        self._folder = workspace.run_folder(recipe.key)
        self._ending, self._log = Ending(), Log(self._limits.log)

    def complete(self, root: Path) -> Ending:
        ending, started = self._ending, time.monotonic()
        (temporary := self._folder / "tmp").mkdir()
        try:
            self._copy.prepare(self._plan)
            for ending.step, toolchain in enumerate(self._recipe.toolchains):
                streamed = self._request.on_stderr if self._request.streams(ending.step) else None
                readers = self._log.add, streamed or self._log.add
                ending.code, ending.limit = self._run(toolchain, self._args[ending.step], readers)
                if not (ending.code or ending.limit):
                    self._collect(root)
                if ending.code or ending.limit or ending.missing is not None:
                    break
            if self._request.watch:
                self._note_reads(root)
        except OSError as error:
            ending.trouble = str(error)
        ending.left_behind = sorted(entry.name for entry in temporary.iterdir())[:20]
        ending.log = self._log.text().replace("\r\n", "\n")
        ending.seconds = time.monotonic() - started
        return ending

    def _run(
        self, toolchain: Toolchain, args: list[str], readers: tuple[_Reader, _Reader]
    ) -> tuple[int, Limit | None]:
        """The `readers` are given its stdout and its stderr."""
        limits = self._limits
        argv, environment = [str(toolchain.path), *args], self._environment()
        if toolchain.library:
            argv[:0] = PYTHON, "-S", "-s", "-P", "-B", "-X", "utf8", str(toolchain.driver())
            environment |= self._driver_settings()
        one_cpu = Variation.CPUS in self._conditions.variations
        with JobObject(limits.memory, limits.processes, one_cpu=one_cpu) as job:
            return run_command(
                job,
                argv,
                environment,
                self._plan.path(self._recipe.directory),
                self._seconds,
                readers,
                self._stop,
            )

    def _environment(self) -> dict[str, str]:
        ours = bare_environment()
        if Variation.ENVIRONMENT in self._conditions.variations:
            ours.update(PATH=f"{ours['PATH']};C:\\nonexistent", SHADERAUDIT_VARIED="1")
        if Variation.TIME in self._conditions.variations:
            ours["TZ"] = NEXT_DAY
        own = {name.upper(): value for name, value in self._variables.items()}
        return ours | own | dict.fromkeys(("TEMP", "TMP"), str(self._folder / "tmp"))

    def _driver_settings(self) -> dict[str, str]:
        """Gives the variables that `WindowsLibrary` describes."""
        conditions, seed = self._conditions, self._conditions.seed
        if seed is None and conditions.other_allocator:
            seed = secrets.randbits(62)
        return {
            "PYTHONHASHSEED": "0",
            "SHADERAUDIT_HEAP_SEED": "" if seed is None else str(seed),
            "SHADERAUDIT_COMPILES": "2" if conditions.same_process else "1",
            "SHADERAUDIT_READS": str(self._folder / f"{_READS}{self._ending.step}"),
        }

    def _collect(self, root: Path) -> None:
        ending, spool = self._ending, self._spool
        try:
            for name, output in self._plan.collect(ending.step, self._copy.touched(root)):
                spool.begin()
                for data in self._plan.pieces(name):
                    spool.write(data)
                self.files.append(WrittenFile(ending.step, output, name, spool.finish()))
        except MissingOutputError as missing:
            ending.missing = missing.args[0]
        except NoRoomError:
            ending.limit = "output"

    def _note_reads(self, root: Path) -> None:
        ending, files, folders = self._ending, list[str](), set[str]()
        for number, toolchain in enumerate(self._recipe.toolchains[: ending.step + 1]):
            if toolchain.library:
                if not (noted := self._folder / f"{_READS}{number}").is_file():
                    ending.unwatched = "the compiler ended before its driver could list them"
                    return
                files += filter(None, os.fsdecode(noted.read_bytes()).split("\0"))
            elif listed := self._dependencies(number):
                files += listed[0]
                folders |= listed[1]
            else:
                ending.unwatched = "on Windows only a library, or a list of dependencies, tells"
                return
        opened = reads_of(files, PureWindowsPath(root))
        searched = reads_of(folders, PureWindowsPath(root), ReadKind.LIST)
        if opened is None or searched is None:
            ending.unwatched = "it names a source by an alias, such as a short name"
            return
        ending.reads = [*searched, *opened]
        inside = (read for read in ending.reads if not is_of_the_machine(read))
        sources = self._copy.sources
        for name in (read.partition(":")[2] for read in inside):
            if not (self._plan.path(name).exists() or Path(f"{sources}/{name}").exists()):
                ending.absent.append(f"{ReadKind.OPEN}:{name}")

    def _dependencies(self, step: int) -> tuple[list[str], set[str]] | None:
        """Runs a compiler again for its list of the files that it reads, and where it looks."""
        toolchain, args = self._recipe.toolchains[step], self._args[step]
        family = in_mode(toolchain.family, args)
        here, depfile = self._plan.path(self._recipe.directory), self._folder / f"{_READS}.d"
        named = [str(self._plan.path(name)) for name in self._recipe.step_files[step].inputs]
        if not (flags := family.listing_flags(str(depfile))):
            return (named, set()) if family.takes_modules else None
        depfile.unlink(missing_ok=True)
        unread = (lambda _: None, lambda _: None)
        if self._run(toolchain, [*args, *flags], unread) != (0, None) or not depfile.is_file():
            return None
        prerequisites = depfile.read_text("utf-8", "surrogateescape").partition(": ")[2]
        files = [*named, *(str(here / name) for name in family.listed_files(prerequisites))]
        variables = (v for name, v in self._variables.items() if is_search_path(name, family))
        search_path = [
            *values(family.read(args), Use.SEARCH),
            *(folder for value in variables for folder in value.split(os.pathsep)),
        ]
        return files, folders_searched(files, (str(here / each) for each in (".", *search_path)))
