"""Reads the bundle, the shader or the command after `--` that `reduce` and `bisect` work on."""

import threading
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli.exits import TroubleError
from app.cli.job_flow import program_here, variations
from app.cli.job_options import assignment
from app.cli.parsing import CommandParser, number
from app.inputs.catalog import Catalog, local_toolchains
from app.inputs.job import Job, Overrides, make_job
from app.inputs.reading import InputOptions
from app.inputs.subsets import Subset
from app.reports.terminal import say, warn
from bitcode.wording import counted
from workers.errors import UnknownToolchainError
from workers.model.conditions import Variation
from workers.model.evidence import Assignment
from workers.model.request import Build
from workers.model.results import Verdict
from workers.toolchains import registry
from workers.toolchains.toolchain import Toolchain

if TYPE_CHECKING:
    from workers.audit.context import JobContext
    from workers.diagnosis.repeats import Subject

_SHADERS_AT_ONCE = 64
_SPEC_KEYS = ("same_process", "timeout", "root_at")
_FOR_COMMANDS = (*_SPEC_KEYS, "root", "directory", "env", "upload", "vary", "only")


def add_subject_options(parser: CommandParser) -> None:
    parser.take_command()
    parser.add_jobs()
    parser.add_format()
    add = parser.add_argument_group("for a command or a shader, as with check").add_argument
    add("--only", action="append", metavar="PATTERN", help="Chooses among the shaders of a pack.")
    add("--root", type=Path, metavar="FOLDER", help="The folder that holds all that it reads.")
    add("-C", "--directory", type=Path, metavar="FOLDER", help="Where it runs.")
    add("--root-at", metavar="PATH", help="Where it sees the root; /src by default.")
    add("--env", action="append", type=assignment, metavar="NAME=VALUE", help="A variable for it.")
    add("--upload", action="append", metavar="PATTERN", help="More files that it needs.")
    add("--vary", action="append", metavar="WHAT", help=f"Any of {', '.join(Variation)}; or all.")
    add("--same-process", action="store_true", default=None, help="Also repeat in one process.")
    add("--timeout", **number(1), help="Seconds that one compile may take; 300 by default.")


def find_toolchain(wanted: str, known: Mapping[str, Toolchain]) -> Toolchain:
    """Gives the toolchain of this name, or else the compiler at this path."""
    if wanted in known:
        return known[wanted]
    if "/" not in wanted and not Path(wanted).exists():
        raise UnknownToolchainError(wanted, known)
    return registry.from_path(Path(wanted).name, wanted)


def read_subject(
    given: Namespace,
    bundle: Path | None,
    toolchain: str | None,
    scratch: Path,
    stop: threading.Event,
) -> tuple["Subject", dict[str, str]]:
    """Gives it with the paths, by name, of those compilers that were named by a path."""
    if bool(bundle) == bool(given.command):
        raise TroubleError("give one bundle, or one command after `--`, or one file of shaders")
    if bundle is None or _holds_shaders(bundle):
        return _of_input(given, bundle, toolchain, scratch, stop)
    if stray := next((name for name in _FOR_COMMANDS if getattr(given, name)), None):
        raise TroubleError(f"--{stray.replace('_', '-')} is for a command: a bundle has its own")
    # These are slow to load, and `completion` has no use for them.
    from workers.diagnosis.bundle import open_bundle
    from workers.executors.choose import choose_executor, usable_cpus

    executor, known = choose_executor(required=True), registry.load_toolchains()
    if executor.warning:
        warn(executor.warning)
    candidate = find_toolchain(toolchain, known) if toolchain else None
    subject, manifest = open_bundle(bundle, scratch, known, executor, candidate)
    parallel = given.jobs or usable_cpus()
    subject = replace(subject, context=replace(subject.context, parallel=parallel, stop=stop))
    if not (toolchain and candidate):
        return subject, {}
    program = toolchain if toolchain in known else str(candidate.path)
    return subject, {manifest.steps[manifest.step - 1][0]: program}


def _holds_shaders(path: Path) -> bool:
    """Tells a shader, a pack or a folder from a bundle, which may hold shaders too."""
    from app.inputs.shaders import holds_shaders
    from workers.diagnosis.bundle import MANIFEST

    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if MANIFEST in archive.namelist():
            return False
    return path.exists() and holds_shaders(path)


def _of_input(
    given: Namespace,
    shaders: Path | None,
    toolchain: str | None,
    scratch: Path,
    stop: threading.Event,
) -> tuple["Subject", dict[str, str]]:
    from app.client.local import audit_supplying, set_up
    from workers.diagnosis.repeats import Subject

    keys = {key: value for key in _SPEC_KEYS if (value := getattr(given, key)) is not None}
    job = make_job(
        InputOptions(
            file=shaders,
            command=given.command,
            root=given.root,
            directory=given.directory,
            catalog=Catalog(local_toolchains),
        ),
        Overrides(
            keys={**keys, "vary": variations(given.vary or [])},
            env=dict(given.env or ()),
            upload=given.upload or (),
            toolchain=program_here(toolchain),
            subset=Subset(given.only or ()),
        ),
        is_local=True,
    )
    if len(job.builds) != 1 and not shaders:
        raise TroubleError(f"the command stands for {len(job.builds)} builds: give one of them")
    for note in job.notes:
        say(note)
    context = set_up(job, scratch, given.jobs, stop).with_options(job.options)
    programs = {name: str(path) for name, path in job.compilers.items()}
    build = _one_that_varies(job, context) if job.builds[1:] else job.builds[0]
    if not shaders:  # Only a run finds every file that the command needs.
        [result], context = audit_supplying([Assignment(build=build)], context)
        if result.missing:
            raise TroubleError(result.message)
    return Subject(build, context, job.options), programs


def _one_that_varies(job: Job, context: "JobContext") -> Build:
    from workers.audit.auditor import audit

    say(f"Looking among {counted(len(job.builds), 'shader')} for one whose outputs vary")
    work = [Assignment(build=build, up_to=job.options.suspect_runs) for build in job.builds]
    for start in range(0, len(work), _SHADERS_AT_ONCE):
        some = work[start : start + _SHADERS_AT_ONCE]
        results = audit(some, context, job.options)
        for each, result in zip(some, results, strict=True):
            if result.verdict is Verdict.NONDETERMINISTIC:
                say(f"Taking {result.name}. Choose another with --only.")
                return each.build
    raise TroubleError(
        f'no shader varied: choose one with --only, such as --only "{job.builds[0].name}"'
    )
