"""Reads the bundle, or the command after `--`, that `reduce` and `bisect` work on."""

import threading
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli.exits import TroubleError
from app.cli.job_flow import program_here, variations
from app.cli.job_options import assignment
from app.cli.parsing import CommandParser, number
from app.client.progress import say, warn
from app.inputs.catalog import Catalog, local_toolchains
from app.inputs.job import Overrides, make_job
from app.inputs.reading import InputOptions
from workers.model.conditions import Variation
from workers.toolchains import registry
from workers.toolchains.errors import UnknownToolchainError
from workers.toolchains.toolchain import Toolchain

if TYPE_CHECKING:
    from workers.diagnosis.subject import Subject

_SPEC_KEYS = ("same_process", "timeout", "root_at")
_FOR_COMMANDS = (*_SPEC_KEYS, "root", "directory", "env", "upload", "vary")


def add_subject_options(parser: CommandParser) -> None:
    parser.take_command()
    parser.add_jobs()
    parser.add_format()
    add = parser.add_argument_group("for a command, as with check").add_argument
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
        raise TroubleError("give one bundle, or one command after `--`")
    if bundle is None:
        return _of_command(given, toolchain, scratch, stop)
    if stray := next((name for name in _FOR_COMMANDS if getattr(given, name)), None):
        raise TroubleError(f"--{stray.replace('_', '-')} is for a command: a bundle has its own")
    # These are slow to load, and `completion` has no use for them.
    from workers.diagnosis.subject import open_bundle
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


def _of_command(
    given: Namespace, toolchain: str | None, scratch: Path, stop: threading.Event
) -> tuple["Subject", dict[str, str]]:
    from app.client.local import set_up
    from workers.diagnosis.subject import Subject

    keys = {key: value for key in _SPEC_KEYS if (value := getattr(given, key)) is not None}
    job = make_job(
        InputOptions(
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
        ),
        is_local=True,
    )
    if len(job.builds) != 1:
        raise TroubleError(f"the command stands for {len(job.builds)} builds: give one of them")
    for note in job.notes:
        say(note)
    context = set_up(job, scratch, given.jobs, stop).with_options(job.options)
    programs = {name: str(path) for name, path in job.compilers.items()}
    return Subject(job.builds[0], context, job.options), programs
