"""Makes a job of an input and the command line's options: its builds, and the files they see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from app.inputs.placement import Placer
from app.inputs.programs import Programs, stands_in_for
from app.inputs.reading import Source, read
from app.inputs.selection import Selection, select
from app.inputs.shell import joined
from app.judging.policy import FailOn
from app.spec.document import JobOptions, JobSpec
from app.spec.errors import SpecError
from app.spec.expand import Words, expand
from app.spec.parse import validate
from workers.model.request import Against, Build


@dataclass(frozen=True, slots=True)
class Changes:
    """What the command line lays over the input."""

    keys: Mapping[str, object] = field(default_factory=dict)
    """Keys of the spec, which take the place of the input's own."""
    fail_on: FailOn | None = None
    flags: Sequence[str] = ()
    include_dirs: Sequence[str] = ()
    toolchain: str | None = None
    against: Against | None = None
    upload: Sequence[str] = ()
    exclude: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Job:
    options: JobOptions
    builds: list[Build]
    selection: Selection
    compilers: dict[str, Path]
    """The toolchains that were named by a path."""
    notes: list[str]


def make_job(source: Source, changes: Changes, *, take_paths: bool) -> Job:
    reading = read(source)
    placer = reading.placer
    spec = _changed(reading.spec, changes, placer, source.defines)
    programs = Programs(placer.root, take_paths=take_paths, recorded=reading.recorded)
    side_b = {build.against.toolchain for build in spec.builds if build.against}

    def adapt(words: Words, directory: str) -> Words:
        program = words[0]
        is_side_b = len(words) == 1 and program in side_b
        if changes.toolchain and not is_side_b and stands_in_for(changes.toolchain, program):
            program = changes.toolchain
        return (programs.name(program, directory), *placer.place(words, directory))

    builds = expand(spec, adapt=adapt)
    if programs.tell_apart():
        builds = expand(spec, adapt=adapt)
    placer.refuse_outsiders()
    selection = select(placer.root, placer.needs, spec.upload, spec.exclude)
    notes = [*reading.notes, *programs.notes]
    return Job(spec.options(), builds, selection, programs.paths(), notes)


def _changed(spec: JobSpec, changes: Changes, placer: Placer, defines: Sequence[str]) -> JobSpec:
    for build in spec.builds:
        build.against = changes.against or build.against
    include_dirs = [_include_dir(folder, placer) for folder in changes.include_dirs]
    policy = spec.policy.model_copy(update={"fail_on": changes.fail_on or spec.policy.fail_on})
    flags = [
        *spec.flags,
        *(word for define in defines for word in ("-D", define)),
        *(word for folder in include_dirs for word in ("-I", folder)),
        *changes.flags,
    ]
    return validate(
        {
            **dict(spec),
            "policy": policy,
            "flags": flags,
            "upload": [*spec.upload, *changes.upload],
            "exclude": [*spec.exclude, *changes.exclude],
            **changes.keys,
        }
    )


def _include_dir(written: str, placer: Placer) -> str:
    """ShaderMake takes it from the config's folder; a shell completes it from the current one."""
    places = dict.fromkeys(joined(base.as_posix(), written) for base in (placer.start, Path.cwd()))
    for place in places:
        if Path(place).is_dir():
            return place
    raise SpecError(f"-I {written}: there is no folder {' or '.join(places)}")
