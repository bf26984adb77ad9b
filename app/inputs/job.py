"""Makes a job of an input and the command line's options: its builds, and the files they see."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from app.inputs.paths import joined
from app.inputs.placement import Placer
from app.inputs.programs import Programs, StandIn, local_toolchain_set
from app.inputs.reading import InputOptions, ParsedInput, read
from app.inputs.recorded import RecordedActions
from app.inputs.selection import Selection, select
from app.inputs.shipped import build_root, find_shipped
from app.inputs.spec.document import JobOptions, JobSpec, SpecError
from app.inputs.spec.expand import Adapter, Words, expand
from app.inputs.spec.names import STARTER
from app.inputs.spec.parse import validate
from app.inputs.subsets import SkipPatterns, Subset
from app.model.scope import first_notes
from workers.compilers.family import Family
from workers.model.conditions import Variation
from workers.model.request import SOURCE_ROOT, Against, Build
from workers.toolchains.toolchain import Toolchain

MAX_CAVEATS = 30
MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the command line lays over the input."""

    keys: Mapping[str, object] = field(default_factory=dict)
    """Keys of the spec, which take the place of the input's own."""
    flags: Sequence[str] = ()
    include_dirs: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    toolchain: str | None = None
    against: Against | None = None
    upload: Sequence[str] = ()
    exclude: Sequence[str] = ()
    ignore_outputs: Sequence[str] = ()
    subset: Subset = field(default_factory=Subset)
    shipped_root: Path | None = None
    skip: Sequence[str] = ()
    """Patterns for the commands to rule out, beside those of the input's own policy."""


@dataclass(frozen=True, slots=True)
class Job:
    options: JobOptions
    builds: list[Build]
    selection: Selection
    compilers: dict[str, Path]
    """The toolchains that were named by a path."""
    notes: list[str]
    """Remarks for stderr. Those that tell of something dropped or rewritten are in `options`."""
    shipped: dict[str, Path] = field(default_factory=dict)
    """The files that the user's own build left, by their outputs' paths from the root."""
    shipped_root: Path | None = None
    not_chosen: frozenset[str] = frozenset()
    """The names of the builds that the user left out or ruled out."""
    machine_files: Mapping[str, set[Path]] = field(default_factory=dict)
    """By toolchain, the files outside the root that its commands are known to read."""
    needs_sandbox: bool = False
    """Its commands were taken out of a file, so they are not to be trusted."""

    @property
    def toolchains(self) -> Mapping[str, Toolchain]:
        """Finds the programs of a job that runs on this machine, registered or not."""
        names = {name for build in self.builds for name in build.toolchains}
        return local_toolchain_set(names, self.compilers, self.machine_files)

    @property
    def warnings(self) -> list[str]:
        return first_notes(self.selection.warnings, MAX_WARNINGS, "warning")


class _LocalAdapter(Adapter):
    """Fits commands to the sandbox, from the files and compilers of this machine."""

    def __init__(self, parsed: ParsedInput, toolchain: str | None, *, is_local: bool) -> None:
        self.recorded = parsed.recorded
        self._placer = placer = parsed.placer
        self.programs = Programs(placer, is_local=is_local, recorded=parsed.recorded)
        self.stand_in = StandIn(toolchain, placer.catalog)

    def command(self, words: Words, directory: str, env: Mapping[str, str]) -> Words:
        placer, program = self._placer, self.stand_in.program(words)
        command = self.programs.command((program, *placer.place(words, directory)), directory, env)
        if command[:2] == (STARTER, program):
            return (STARTER, *placer.place((STARTER, program), directory), *command[2:])
        return command

    def exact_command(self, words: Words, directory: str, env: Mapping[str, str]) -> Words:
        return self.programs.command(words, directory, env)

    def flags(self, words: Words, flags: Words, directory: str) -> Words:
        return self._placer.place((words[0], *flags), directory)

    def toolchain(self, program: str, directory: str) -> str:
        return self.programs.name(program, directory)

    def env(self, env: Mapping[str, str], words: Words, directory: str) -> dict[str, str]:
        return self._placer.place_env(env, words, directory)


def make_job(given: InputOptions, overrides: Overrides, *, is_local: bool) -> Job:
    """Reads an input, lays the command line over it, and chooses its builds and their files.

    Only a job that `is_local` runs on this machine, and so can name a compiler by its path.
    """
    parsed = read(replace(given, is_local=is_local))
    placer = parsed.placer
    spec = _overridden(parsed.spec, overrides, placer, given.defines)
    if spec.against_shipped and parsed.producers:
        raise SpecError("--against-shipped needs the build's own commands, and not its shaders")
    if spec.against_shipped:
        placer.written_root = build_root(placer, recorded=parsed.recorded)
    adapter = _LocalAdapter(parsed, overrides.toolchain, is_local=is_local)
    actions = RecordedActions(placer, adapter.programs, adapter.stand_in)
    actions.prepare(spec)
    builds = expand(spec, adapter=adapter)
    notes = [*spec.notes, *parsed.caveats, *adapter.stand_in.notes()]
    if adapter.programs.tell_apart():
        builds = expand(spec, adapter=adapter)
    chosen = _choose(builds, spec, overrides)
    if len(chosen) < len(builds):
        _need_only(chosen, placer)
    for build in chosen if parsed.producers else ():
        placer.needs.read.update(parsed.embedded[build.name])
    placer.refuse_outsiders()
    exact = [build for build in chosen if build.written_at]
    for build in exact:
        actions.need(build)
    if exact and spec.root_at == SOURCE_ROOT and "root_at" not in overrides.keys:
        spec.root_at = validate({**dict(spec), "root_at": exact[0].written_at}).root_at
    selection = select(placer.root, placer.needs, spec.upload, spec.exclude, placer.from_root)
    chosen = _with_named_variables(chosen, selection, placer)
    notes += adapter.programs.notes
    if selection.included_root and spec.root_at == SOURCE_ROOT != selection.included_root:
        notes.append(_show_root_at(selection.included_root, spec))
    machine_files = actions.machine_files(exact)
    for build in chosen if placer.machine_files else ():
        named = placer.machine_files.intersection(":".join(build.env.values()).split(":"))
        machine_files.setdefault(build.steps[0][0], set()).update(map(Path, named))
    job = Job(
        spec.options(),
        chosen,
        selection,
        adapter.programs.paths(),
        notes,
        not_chosen=frozenset({b.name for b in builds} - {b.name for b in chosen}),
        machine_files=machine_files,
        needs_sandbox=bool(parsed.producers),
    )
    if parsed.producers:
        notes += _other_compilers(job, parsed, is_local=is_local)
    if spec.against_shipped:
        job = _with_shipped(job, placer, overrides)
    caveats = first_notes(job.notes, MAX_CAVEATS)
    job.options.notes = [*caveats, *job.warnings]
    return replace(job, notes=[*parsed.notes, *caveats])


def _choose(builds: list[Build], spec: JobSpec, overrides: Overrides) -> list[Build]:
    """Gives the builds to audit, and counts the others in the spec."""
    skip = SkipPatterns([*spec.policy.skip, *overrides.skip])
    allowed = skip.without(builds)
    if not allowed:
        raise SpecError("--skip, or the policy's `skip`, rules out every build")
    spec.ruled_out += len(builds) - len(allowed)
    for commands in (spec.skipped, spec.unrepeatable):
        spec.ruled_out += len(commands)
        commands[:] = (command for command in commands if not skip.covers(command))
        spec.ruled_out -= len(commands)
    chosen = overrides.subset.choose(allowed)
    spec.left_out += len(allowed) - len(chosen)
    return chosen


def _with_named_variables(builds: list[Build], selection: Selection, placer: Placer) -> list[Build]:
    """Passes on those of our own variables that the sources name, as with Rust's `env!`."""

    @cache
    def named(family: Family) -> dict[str, str]:
        sources = (path for path in selection.files if path.endswith(family.source_suffixes))
        read = ((path, (selection.root / path).read_bytes()) for path in sources)
        names = (name for path, data in read for name in family.variables_named(path, data))
        return {name: os.environ[name] for name in names if name in os.environ}

    def with_variables(build: Build) -> Build:
        family = placer.catalog.family_of(build.steps[0][0].partition("@")[0])
        if build.written_at or not (family and family.sources_name_variables):
            return build
        return build.model_copy(update={"env": {**named(family), **build.env}})

    return [*map(with_variables, builds)]


def _other_compilers(job: Job, parsed: ParsedInput, *, is_local: bool) -> Iterator[str]:
    """Says which compilers made the shaders, where those that will audit them are others."""
    catalog = parsed.placer.catalog
    made = {(parsed.producers[build.name], build.steps[0][0]) for build in job.builds}
    toolchains = job.toolchains if is_local else {}
    for producer, name in sorted(made):
        found = toolchains[name].identity() if is_local else catalog.registered(name)
        family = toolchains[name].family if is_local else catalog.family_of(name)
        if found and family and family.is_other_release(producer, found.version):
            yield (
                f"Shaders that were made by {producer[:200]} are audited with {found.version}. "
                "Name their own compiler with --toolchain."
            )


def _with_shipped(job: Job, placer: Placer, overrides: Overrides) -> Job:
    """Unless it is told another place, the job shows the root where the user's build saw it."""
    options, root, release = job.options, placer.written_root, overrides.shipped_root
    found = find_shipped(job.builds, placer, job.selection, release, options.ignore_outputs)
    notes = [*job.notes, *found.notes]
    if options.root_at == SOURCE_ROOT and "root_at" not in overrides.keys:
        try:
            options = JobOptions(**{**dict(options), "root_at": root})
        except ValidationError:
            where = "without touching yours" if os.name == "nt" else "in a Linux sandbox"
            notes.append(
                f"The sources cannot be shown at {root} {where}, so outputs that hold "
                "paths cannot match the shipped files."
            )
    return replace(
        job,
        options=options,
        selection=found.selection,
        notes=notes,
        shipped=found.files,
        shipped_root=(release or placer.root).resolve(),
    )


def _show_root_at(path: str, spec: JobSpec) -> str:
    """Moves the root to where the sources expect it, and gives a note that says so."""
    cause = f"sources include files by absolute paths in {path}"
    if Variation.PATH in spec.vary:
        raise SpecError(f"{cause}, so they compile nowhere else: leave `path` out of --vary")
    spec.root_at = validate({**dict(spec), "root_at": path}).root_at
    return f"Builds see the root at its own path, since {cause}."


def _need_only(builds: list[Build], placer: Placer) -> None:
    placer.start_again(build.directory for build in builds)
    for build in (build for build in builds if not build.written_at):
        side_b = [(build.steps[0][0], *build.against.flags)] if build.against else []
        for words in (*build.steps, *side_b):
            placer.place(words, build.directory)
        placer.place_env(build.env, build.steps[0], build.directory)


def _overridden(
    spec: JobSpec, overrides: Overrides, placer: Placer, defines: Sequence[str]
) -> JobSpec:
    for build in spec.builds if overrides.against else ():
        build.against = overrides.against
    include_dirs = [_include_dir(folder, placer) for folder in overrides.include_dirs]
    flags = [
        *spec.flags,
        *(word for define in defines for word in ("-D", define)),
        *(word for folder in include_dirs for word in ("-I", folder)),
        *overrides.flags,
    ]
    return validate(
        {
            **dict(spec),
            "flags": flags,
            "env": {**spec.env, **overrides.env},
            "upload": [*spec.upload, *overrides.upload],
            "exclude": [*spec.exclude, *overrides.exclude],
            "ignore_outputs": [*spec.ignore_outputs, *overrides.ignore_outputs],
            **overrides.keys,
        }
    )


def _include_dir(written: str, placer: Placer) -> str:
    """ShaderMake takes it from the config's folder; a shell completes it from the current one."""
    places = dict.fromkeys(joined(base.as_posix(), written) for base in (placer.start, Path.cwd()))
    for place in places:
        if Path(place).is_dir():
            return place
    raise SpecError(f"-I {written}: there is no folder {' or '.join(places)}")
