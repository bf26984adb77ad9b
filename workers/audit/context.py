"""What all of a job's runs share, and how a build is read into a recipe with it."""

import platform
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from workers.commands.step import read_steps
from workers.commands.words import map_paths, moved, under_root
from workers.compilers.arguments import CommandError, Use
from workers.compilers.families import guess_family
from workers.digests import digest_of
from workers.errors import ToolchainError, UnknownToolchainError
from workers.executors.executor import Executor, Limits, Recipe, SandboxError, Side
from workers.model.request import SOURCE_ROOT, AuditOptions, Build
from workers.sources.index import SourceIndex
from workers.stop import StopSignal
from workers.toolchains.identity import path_digest
from workers.toolchains.toolchain import Toolchain, system_paths


@dataclass(frozen=True)
class JobContext:
    sources: Path
    """Files, folders and links that anyone may read. Nothing is written there."""
    tree: str
    """The digest of the sources."""
    toolchains: Mapping[str, Toolchain]
    executor: Executor
    artifacts: Path
    """Where the compared outputs of builds that differ are left, each named by its SHA-256."""
    parallel: int = 1
    stop: StopSignal = field(default_factory=threading.Event)
    """Once it is set, whatever is running raises StoppedError."""
    limits: Limits = field(default_factory=Limits)
    options: AuditOptions = field(default_factory=AuditOptions)
    shipped: Path | None = None
    """The files that the user's own build left, laid out as the sources are. No run sees them."""
    user_root: Path | None = None
    """The folder from which the sources were copied, if it is on this machine."""
    index: SourceIndex | None = None
    """The digests of the sources' files, if they are known already."""
    system_digests: dict[Path, str] = field(default_factory=dict)
    """Those of this machine's files and folders that commands have named."""

    @property
    def root(self) -> str:
        """Gives the path at which builds see the sources."""
        return self.options.root_at

    @property
    def ignore_outputs(self) -> tuple[str, ...]:
        return self.options.ignore_outputs

    @cached_property
    def tree_index(self) -> SourceIndex:
        return self.index or SourceIndex.of_folder(self.sources)

    def with_options(self, options: AuditOptions) -> "JobContext":
        return replace(self, options=options)


PLATFORM = f"{platform.system()} {platform.machine()}"


def read_recipe(
    build: Build, context: JobContext, side: Side = "a", *, flags: Sequence[str] = (), step: int = 1
) -> Recipe:
    """Adds `flags` to the step of that number. Raises CommandError or ToolchainError."""
    directory = under_root(build.directory, ".")
    if directory is None or "\0" in directory:
        raise CommandError(f"the directory {build.directory!r} is outside the source root")
    if not build.steps or not all(build.steps):
        raise CommandError("the command is empty")
    commands = [list(words) for words in build.steps]
    if side == "b" and build.against:
        for words in _first_compile(commands, directory):
            words[0] = build.against.toolchain or words[0]
            words += build.against.flags
    commands[step - 1] += flags
    toolchains = tuple(_toolchain(words[0], context) for words in commands)
    _check_images(toolchains, context)
    # Such a build is to repeat the user's own, even in what the compiler only records.
    is_exact = context.options.against_shipped or bool(build.written_at)
    root, obstacle = _root(toolchains, context, may_move=is_exact)
    if not (build.written_at or f"{context.root}/".startswith(f"{SOURCE_ROOT}/")):
        commands = [
            map_paths(words, toolchain.family, lambda path: moved(path, context.root, SOURCE_ROOT))
            for words, toolchain in zip(commands, toolchains, strict=True)
        ]
    steps = read_steps(
        build,
        commands,
        [toolchain.family for toolchain in toolchains],
        root=context.sources,
        directory=directory,
        written_at=root if is_exact else None,
    )
    key = digest_of([directory, build.steps])[:20]
    named = (path for step in steps for path in (*step.inputs, *step.include_dirs))
    system = system_paths(named, toolchains)
    for path in system:
        if path not in context.system_digests:
            context.system_digests[path] = path_digest(path)
    digests = {path: context.system_digests[path] for path in system}
    return Recipe(steps, toolchains, directory, side, key, build.env, digests, root, obstacle)


def _first_compile(commands: list[list[str]], directory: str) -> list[list[str]]:
    """Gives the first step and, if that precompiles a header, the steps that use it."""
    first, *later = commands
    family = guess_family(first)

    def named(words: list[str], *uses: Use) -> set[str | None]:
        return {under_root(a.value, directory) for a in family.read(words[1:]) if a.use in uses}

    header = named(first, Use.SOURCE, Use.OUTPUT) if later else set()
    return [first, *(w for w in later if w[0] == first[0] and header & named(w, Use.READ))]


def _toolchain(name: str, context: JobContext) -> Toolchain:
    if name not in context.toolchains:
        raise UnknownToolchainError(name, context.toolchains)
    return context.toolchains[name]


def _root(
    toolchains: Sequence[Toolchain], context: JobContext, *, may_move: bool
) -> tuple[str, str]:
    """Gives the path at which runs see the root, and why if it is not the one asked for.

    Outputs that hold no path still match the user's own, wherever they are rebuilt.
    """
    try:
        if context.root != SOURCE_ROOT:
            context.executor.check_root(context.root, toolchains)
    except SandboxError as error:
        if not may_move:
            raise
        return SOURCE_ROOT, str(error)
    return context.root, ""


def _check_images(toolchains: Sequence[Toolchain], context: JobContext) -> None:
    images = {toolchain.image for toolchain in toolchains}
    if len(images) > 1:
        raise ToolchainError("the steps of one build must all run in one image, or all in none")
    if (image := images.pop()) and not context.executor.runs_images:
        raise ToolchainError(
            f"{toolchains[0].name} is in the image {image}, which the {context.executor.name} "
            "sandbox cannot run: set SHADERAUDIT_SANDBOX=oci"
        )
