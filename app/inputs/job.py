"""Makes a job of an input and the command line's options: its builds, and the files they see."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError

from app.inputs.paths import joined
from app.inputs.placement import Placer
from app.inputs.programs import Programs, StandIn
from app.inputs.reading import InputOptions, ParsedInput, read
from app.inputs.selection import Selection, select
from app.inputs.shipped import build_root, find_shipped
from app.inputs.spec.document import JobOptions, JobSpec, SpecError
from app.inputs.spec.expand import Adapter, Words, expand
from app.inputs.spec.parse import validate
from app.inputs.subsets import Subset
from app.model.report import first_notes
from app.policy import FailOn
from workers.model.conditions import Variation
from workers.model.request import SOURCE_ROOT, Against, Build

MAX_CAVEATS = 30
MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the command line lays over the input."""

    keys: Mapping[str, object] = field(default_factory=dict)
    """Keys of the spec, which take the place of the input's own."""
    fail_on: FailOn | None = None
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

    def command(self, words: Words, directory: str) -> Words:
        program = self.toolchain(self.stand_in.program(words), directory)
        return (program, *self._placer.place(words, directory))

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
    parsed = read(given)
    placer = parsed.placer
    spec = _overridden(parsed.spec, overrides, placer, given.defines)
    if spec.against_shipped:
        placer.written_root = build_root(placer, recorded=parsed.recorded)
    adapter = _LocalAdapter(parsed, overrides.toolchain, is_local=is_local)
    builds = expand(spec, adapter=adapter)
    notes = [*spec.notes, *parsed.caveats, *adapter.stand_in.notes()]
    if adapter.programs.tell_apart():
        builds = expand(spec, adapter=adapter)
    chosen = overrides.subset.choose(builds)
    if len(chosen) < len(builds):
        spec.left_out += len(builds) - len(chosen)
        _need_only(chosen, placer)
    placer.refuse_outsiders()
    selection = select(placer.root, placer.needs, spec.upload, spec.exclude, placer.from_root)
    notes += adapter.programs.notes
    if selection.included_root and spec.root_at == SOURCE_ROOT != selection.included_root:
        notes.append(_show_root_at(selection.included_root, spec))
    job = Job(spec.options(), chosen, selection, adapter.programs.paths(), notes)
    if spec.against_shipped:
        job = _with_shipped(job, placer, overrides)
    caveats = first_notes(job.notes, MAX_CAVEATS)
    job.options.notes = [*caveats, *job.warnings]
    return replace(job, notes=[*parsed.notes, *caveats])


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
    for build in builds:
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
    policy = spec.policy.model_copy(update={"fail_on": overrides.fail_on or spec.policy.fail_on})
    flags = [
        *spec.flags,
        *(word for define in defines for word in ("-D", define)),
        *(word for folder in include_dirs for word in ("-I", folder)),
        *overrides.flags,
    ]
    return validate(
        {
            **dict(spec),
            "policy": policy,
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
