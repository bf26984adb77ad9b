"""Runs tasks through our agent, inside whatever sandbox a subclass puts around it."""

import hashlib
import os
import secrets
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from workers.executors.executor import (
    Ending,
    Executor,
    Sandbox,
    SandboxError,
    SandboxSpec,
    Task,
    WrittenFile,
)
from workers.executors.linux.conditions import Surroundings, libfaketime, surroundings_for
from workers.executors.linux.layout import SOURCES, Mount, SandboxLayout
from workers.executors.linux.runtime import (
    first_words,
    interpreter_digest,
    is_forked,
    runtime,
    toolchain_mounts,
)
from workers.executors.linux.session import AgentStep, AgentTask, Ready, Session, open_session
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions, Variation
from workers.model.request import SOURCE_ROOT
from workers.stop import StopSignal
from workers.toolchains.toolchain import Toolchain

_RESERVED = ("/opt/shaderaudit", "/proc", "/dev")


class LinuxExecutor(Executor):
    @abstractmethod
    def prefix(self, layout: SandboxLayout) -> list[str]:
        """Gives the words before the agent's command, which must then run as process 1 and find:

        - no network, and `layout.hostname`;
        - `layout.mounts`, in their order, and nothing else of the host;
        - /proc, /dev/null, and two empty folders it can write and run programs in: `layout.root`
          and /tmp, each limited to twice `layout.limits.output`. All else is read-only;
        - itself running as `layout.user`, or as root with the right to become that user.

        The sandbox must vanish when the agent exits, as it does once its stdin closes.
        """

    def environment(self) -> dict[str, str]:
        """Gives the variables of the prefix's own program, which no build sees."""
        return {}

    def check(self) -> None:
        self._abilities  # noqa: B018

    @contextmanager
    def open(self, spec: SandboxSpec, stop: StopSignal) -> Iterator[Sandbox]:
        seen = self._surroundings(spec.conditions, spec.root)
        layout = SandboxLayout(
            spec.sources,
            mounts=(*seen.mounts, *toolchain_mounts(spec.toolchains, spec.system_paths)),
            root=seen.root,
            user=seen.user,
            hostname=seen.hostname,
            image=spec.toolchains[0].image_id(),
            limits=spec.limits,
        )
        forks = any(is_forked(toolchain, spec.conditions) for toolchain in spec.toolchains)
        with self.start_agent(layout, stop, seen.environment if forks else None) as session:
            yield _AgentSandbox(self, session, spec.conditions, seen)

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
        return self.folder(key) + self._surroundings(conditions, asked).root

    def check_root(self, asked: str, toolchains: Iterable[Toolchain]) -> None:
        if not self.isolated:
            raise SandboxError(f"The sources cannot be shown at {asked} without a sandbox.")
        taken = dict.fromkeys(_RESERVED, "the sandbox")
        taken |= {m.target: "the sandbox" for m in runtime(isolated=True).mounts}
        taken |= {m.target: t.name for t in toolchains for m in toolchain_mounts([t])}
        for path, user in ({"/tmp": "the sandbox"} if asked == "/tmp" else taken).items():
            if PurePosixPath(path).is_relative_to(asked) or asked.startswith(f"{path}/"):
                raise SandboxError(
                    f"The sources cannot be shown at {asked}, since {user} needs {path}."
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
        return asdict(self._surroundings(Conditions(), SOURCE_ROOT))

    def heap_context(self, toolchains: Iterable[Toolchain]) -> str:
        parts = [self.name]
        if library := next((t for t in toolchains if t.library), None):
            parts += [library.driver_digest(), interpreter_digest()]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def _surroundings(self, conditions: Conditions, root: str) -> Surroundings:
        possible = frozenset(v for v in conditions.variations if not self.obstacle(v))
        return surroundings_for(
            replace(conditions, variations=possible), root, isolated=self.isolated
        )

    @cached_property
    def _abilities(self) -> Ready:
        with tempfile.TemporaryDirectory() as folder:
            sources = Path(folder, "sources")
            sources.mkdir()
            sources.chmod(0o755)
            with self.start_agent(SandboxLayout(sources)) as session:
                return session.abilities


@dataclass(frozen=True, slots=True)
class _AgentSandbox:
    executor: LinuxExecutor
    session: Session
    conditions: Conditions
    seen: Surroundings

    def run(
        self, task: Task, spool: FileSpool, on_stderr: Callable[[bytes], None] | None
    ) -> tuple[Ending, list[WrittenFile]]:
        folder, conditions = self.executor.folder(task.key), self.conditions
        environment = {**self.seen.with_variables(task.env), "TMPDIR": f"{folder}/tmp"}
        steps = [
            AgentStep(
                [*first_words(c.toolchain, conditions, isolated=self.executor.isolated), *c.args],
                # The driver's interpreter would otherwise stir the heap with a random number.
                {**environment, "PYTHONHASHSEED": "0"} if c.toolchain.library else environment,
                c.outputs,
                c.inputs,
                stream=c.stream,
                optional=c.optional,
                fork=is_forked(c.toolchain, conditions),
            )
            for c in task.commands
        ]
        seeded, one_cpu = conditions.seed is not None, self.seen.one_cpu
        files = {name: content.decode("latin-1") for name, content in task.files.items()}
        run = AgentTask(steps, task.seconds, task.directory, folder, seeded, one_cpu, files)
        if task.watch:
            shown = [folder for c in task.commands for folder in c.toolchain.runtime()]
            run = replace(run, watch=True, system=shown if self.executor.isolated else ["/"])
        return self.session.run(run, spool, on_stderr)
