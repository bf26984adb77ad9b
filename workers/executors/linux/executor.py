"""Makes runs through our agent, inside whatever sandbox a subclass puts around it."""

import hashlib
import os
import re
import secrets
import subprocess
import tempfile
import threading
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from workers.executors.executor import (
    Ending,
    Executor,
    Limits,
    RunRequest,
    Sandbox,
    SandboxError,
    WrittenFile,
    file_dates,
    next_tick,
    wait_until,
)
from workers.executors.linux.agent.wire import NOBODY
from workers.executors.linux.conditions import (
    FAKETIME,
    Surroundings,
    heap_shift,
    libfaketime,
    surroundings_for,
    with_heap_shift,
)
from workers.executors.linux.layout import (
    SOURCES,
    Mount,
    SandboxLayout,
    first_words,
    interpreter_digest,
    is_forked,
    is_static,
    libraries_of,
    runtime,
    toolchain_mounts,
)
from workers.executors.linux.session import Ready, Session, open_session
from workers.executors.spool import FileSpool
from workers.model.conditions import DEFAULT_VARIATIONS, Conditions, Variation, second_run
from workers.model.request import SOURCE_ROOT
from workers.stop import StopSignal
from workers.toolchains.toolchain import Toolchain

_RESERVED = ("/opt/shaderaudit", "/proc", "/dev")
_REFUSAL = re.compile(
    r"libfaketime\S*(?::|\)|' from LD_PRELOAD)|ASan runtime does not come first"
    r"|while loading shared libraries: lib(?:m|dl|rt|pthread)\.so"
)
"""What the loader or a sanitizer says if a program cannot be started with libfaketime."""
_PROBE = f"import ctypes, os; os.getuid() or os.setresuid({NOBODY}, {NOBODY}, {NOBODY})"
"""What can keep the agent from starting, in a fraction of its time."""


class LinuxExecutor(Executor):
    @abstractmethod
    def prefix(self, layout: SandboxLayout) -> list[str]:
        """Gives the words before the agent's command, which must then run as process 1 and find:

        - no network, and `layout.hostname`;
        - `layout.mounts`, each folder before what is inside it, and nothing else of the host;
        - /proc, /dev/null, and two empty folders it can write and run programs in: `layout.root`
          and /tmp, each limited to twice `layout.limits.output`. All else is read-only;
        - itself running as `layout.user`, or as root with the right to become that user.

        The sandbox must vanish when the agent exits, as it does once its stdin closes.
        """

    def environment(self) -> dict[str, str]:
        """Gives the variables of the prefix's own program, which no build sees."""
        return {}

    def check(self) -> None:
        if not self._starts_python():
            self._abilities  # noqa: B018 (it raises, with the sandbox's own words)

    def _starts_python(self) -> bool:
        python = runtime(isolated=self.isolated)
        words = [*self.prefix(SandboxLayout(Path(), python.mounts)), *python.python, "-IS", "-c"]
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(
                [*words, _PROBE], input=b"", capture_output=True, env=self.environment(), timeout=60
            )
            return done.returncode == 0
        return False

    def lend(self, sources: Path) -> None:
        """Gives our copy of the sources to the agent's user, if it can.

        Through an overlay only their owner can change them, and anyone else needs a whole copy.
        """

    @contextmanager
    def open(
        self, first: RunRequest, sources: Path, limits: Limits, stop: StopSignal
    ) -> Iterator[Sandbox]:
        recipe, toolchains = first.recipe, first.recipe.toolchains
        seen = self.surroundings_for(first.conditions, recipe.root)
        image, shown = toolchains[0].image_id(), [*recipe.system_paths]
        clock: list[Mount] = []
        if self.isolated and "FAKETIME" in seen.environment and (library := libfaketime()):
            clock.append(Mount(library, FAKETIME))
            shown += () if image else libraries_of(library)
        mounts = toolchain_mounts(toolchains, (p for p in shown if _may_be_shown(p, seen.root)))
        inside = f"{recipe.root}/"  # What lies there must be among the sources.
        layout = SandboxLayout(
            sources,
            mounts=(*clock, *(m for m in mounts if not f"{m.target}/".startswith(inside))),
            root=seen.root,
            user=seen.user,
            hostname=seen.hostname,
            image=image,
            writes_anywhere=any(toolchain.may_run_anything() for toolchain in toolchains),
            limits=limits,
        )
        if layout.writes_anywhere:
            self.lend(sources)
        forks = any(is_forked(toolchain, first.conditions) for toolchain in toolchains)
        with self.start_agent(layout, stop, seen.environment if forks else None) as session:
            yield _AgentSandbox(self, session, first)

    def start_agent(
        self,
        layout: SandboxLayout,
        stop: StopSignal | None = None,
        environment: dict[str, str] | None = None,
    ) -> AbstractContextManager[Session]:
        """Starts the agent, with an `environment` that the steps which it forks inherit."""
        python, sources = runtime(isolated=self.isolated), layout.sources.resolve()
        layout = replace(layout, mounts=(*python.mounts, Mount(sources, SOURCES), *layout.mounts))
        setup = {
            "sources": SOURCES if self.isolated else str(sources),
            "home": self.folder(secrets.token_hex(8)),
            "root": layout.root,
            "user": layout.user,
            "writes_anywhere": layout.writes_anywhere,
            "limits": asdict(layout.limits),
        }
        command = [*self.prefix(layout), *python.agent(environment)]
        stop = stop or threading.Event()
        return open_session(command, self.environment(), setup, layout.limits, stop)

    def folder(self, key: str) -> str:
        """Gives what stands before the root and /tmp: unsandboxed, a folder named for the build."""
        if self.isolated:
            return ""
        return f"{Path(tempfile.gettempdir()).resolve()}/shaderaudit-{os.getuid()}-{key}"

    def root(self, conditions: Conditions, key: str, asked: str) -> str:
        return self.folder(key) + self.surroundings_for(conditions, asked).root

    def check_root(self, asked: str, toolchains: Iterable[Toolchain]) -> None:
        if not self.isolated:
            raise SandboxError(f"The sources cannot be shown at {asked} without a sandbox.")
        taken = dict.fromkeys(_RESERVED, "the sandbox")
        taken |= {m.target: "the sandbox" for m in runtime(isolated=True).mounts}
        for toolchain in toolchains:
            # A program inside the root is among the sources. A folder round it can be mounted on.
            paths = (Path(mount.target) for mount in toolchain_mounts([toolchain]))
            for path in paths:
                if path.is_relative_to(asked) and toolchain.path.is_relative_to(asked):
                    continue
                if path not in Path(asked).parents or not Path(asked).is_dir():
                    taken[str(path)] = toolchain.name
        for needed, user in ({"/tmp": "the sandbox"} if asked == "/tmp" else taken).items():
            if PurePosixPath(needed).is_relative_to(asked) or asked.startswith(f"{needed}/"):
                raise SandboxError(
                    f"The sources cannot be shown at {asked}, since {user} needs {needed}."
                )

    def obstacle(self, variation: Variation) -> str | None:
        if variation is Variation.TIME and libfaketime() is None:
            return "libfaketime is not installed"
        if variation is Variation.USER and not self.isolated:
            return "it needs a sandbox"
        if variation is Variation.CPUS and self._abilities.cpus < 2:
            return "there is only one CPU"
        return None

    def seeds_repeat(self) -> bool:
        """They need ASLR off, which the default seccomp filter of containers forbids."""
        return self._abilities.fixed_layout

    def surroundings(self) -> object:
        runs = (self.surroundings_for(each, SOURCE_ROOT) for each in (Conditions(), second_run()))
        return [*map(asdict, runs), self.obstacles(DEFAULT_VARIATIONS)]

    def heap_context(self, toolchains: Iterable[Toolchain]) -> str:
        parts = [self.name]
        if library := next((t for t in toolchains if t.library), None):
            parts += [library.driver_digest(), interpreter_digest()]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def surroundings_for(
        self, conditions: Conditions, root: str, *, fake_time: bool = True
    ) -> Surroundings:
        # Without libfaketime, `time` still moves the local date.
        obstacles = self.obstacles(conditions.variations - {Variation.TIME})
        possible = replace(conditions, variations=conditions.variations.difference(obstacles))
        if not (fake_time and (library := libfaketime())):
            return surroundings_for(possible, root, None)
        return surroundings_for(possible, root, FAKETIME if self.isolated else str(library))

    @cached_property
    def _abilities(self) -> Ready:
        with tempfile.TemporaryDirectory() as folder:
            sources = Path(folder, "sources")
            sources.mkdir()
            sources.chmod(0o755)
            with self.start_agent(SandboxLayout(sources)) as session:
                return session.abilities


def _may_be_shown(path: Path, root: str) -> bool:
    """Keeps a path of the machine from covering, or reaching into, what the sandbox needs."""
    own = [*map(Path, _RESERVED)]
    covers = any(each.is_relative_to(path) for each in (*own, Path("/tmp")))
    return not covers and not any(map(path.is_relative_to, (*own, Path(root))))


class _AgentSandbox:
    def __init__(self, executor: LinuxExecutor, session: Session, first: RunRequest) -> None:
        self._executor, self._session = executor, session
        self._conditions, self._root = first.conditions, first.recipe.root
        self._system_paths = [*map(str, first.recipe.system_paths)]
        self._opened_at = time.time()
        self._obstacles = executor.obstacles(first.conditions.variations)
        self._seen = executor.surroundings_for(first.conditions, self._root)
        self._fakes_time = "FAKETIME" in self._seen.environment
        self._clock_obstacles = {
            toolchain.name: f"{toolchain.name} is linked statically, so libfaketime cannot reach it"
            for toolchain in first.recipe.toolchains
            if not (toolchain.library or toolchain.image) and is_static(toolchain.path)
        }

    def run(
        self, request: RunRequest, seconds: float, spool: FileSpool
    ) -> tuple[Ending, list[WrittenFile]]:
        def run_in(seen: Surroundings) -> tuple[Ending, list[WrittenFile]]:
            message = self._message(request, seconds, seen)
            return self._session.run(message, spool, request.on_stderr)

        toolchains = request.recipe.toolchains
        known = (self._clock_obstacles.get(toolchain.name) for toolchain in toolchains)
        obstacle = next(filter(None, known), None) if self._fakes_time else None
        if not obstacle:
            ending, files = run_in(self._seen)
            obstacle = self._trouble_with_clock(toolchains[ending.step], ending)
        if obstacle:
            if not self._conditions.pinned_clock:
                wait_until(next_tick(1, request.asked_at or self._opened_at))
            seen = self._executor.surroundings_for(self._conditions, self._root, fake_time=False)
            ending, files = run_in(seen)
            if Variation.TIME in self._conditions.variations:
                ending.not_varied[Variation.TIME] = obstacle
        ending.not_varied |= self._obstacles
        return ending, files

    def _trouble_with_clock(self, toolchain: Toolchain, ending: Ending) -> str | None:
        """Gives the reason if libfaketime kept a run from ending well, or could not be loaded."""
        if ending.limit == "deadlock":
            # An allocator such as jemalloc reads the clock as it starts, and libfaketime allocates.
            obstacle = f"{toolchain.name} hangs under libfaketime"
            if not toolchain.may_run_anything():
                self._clock_obstacles[toolchain.name] = obstacle
            return obstacle
        if self._fakes_time and _REFUSAL.search(ending.log):
            return f"{toolchain.name} does not start with libfaketime"
        return None

    def _message(self, request: RunRequest, seconds: float, seen: Surroundings) -> dict[str, Any]:
        """Spells a request out for the agent, which knows nothing of recipes and conditions."""
        recipe, conditions = request.recipe, self._conditions
        folder = self._executor.folder(recipe.key)
        root = folder + seen.root
        environment = {**seen.with_variables(recipe.variables_at(root)), "TMPDIR": f"{folder}/tmp"}
        environment = with_heap_shift(environment, conditions, heap_shift())
        steps = [
            {
                "argv": [*self._first_words(toolchain, seen.root), *step.at(root)[1:]],
                # The driver's interpreter would otherwise stir the heap with a random number.
                "environment": environment | ({"PYTHONHASHSEED": "0"} if toolchain.library else {}),
                "stream": request.streams(at),
                "fork": is_forked(toolchain, conditions),
            }
            for at, (toolchain, step) in enumerate(
                zip(recipe.toolchains, recipe.steps, strict=True)
            )
        ]
        shown = [*(path for t in recipe.toolchains for path in t.runtime()), *self._system_paths]
        return {
            "steps": steps,
            "step_files": recipe.step_files,
            "seconds": seconds,
            "directory": recipe.directory,
            "prefix": folder,
            "files": {name: content.decode("latin-1") for name, content in request.files.items()},
            "dates": file_dates(request),
            "watch": request.watch,
            # The machine's folders in which a watched run's reads are of interest too.
            "system": (shown if self._executor.isolated else ["/"]) if request.watch else (),
            "fixed_layout": conditions.seed is not None,
            "pinned_random": conditions.pinned_random,
            "one_cpu": seen.one_cpu,
            "other_inodes": seen.other_inodes,
            "other_pid": seen.other_pid,
            "reverse_listings": seen.reverse_listings,
            "fakes_time": "FAKETIME" in seen.environment,
        }

    def _first_words(self, toolchain: Toolchain, root: str) -> list[str]:
        isolated = self._executor.isolated
        if isolated and not toolchain.library and toolchain.path.is_relative_to(self._root):
            return [f"{root}/{toolchain.path.relative_to(self._root)}"]
        return first_words(toolchain, self._conditions, isolated=isolated)
