"""Runs a build without watching it, and then reads its commands from ninja's and MSBuild's logs."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from app.inputs.catalog import Catalog, compiler_behind, may_compile, unknown_compiler
from app.inputs.logs import read_compile_commands
from app.inputs.msbuild import tlog
from app.inputs.paths import exists, joined
from app.inputs.shell import Invocation
from app.inputs.spec.document import SpecError
from app.inputs.text import read_text
from app.recording.manifest import Recording, plain_compile, with_responses
from workers.compilers.families import toolchain_name
from workers.errors import TroubleError

_NINJA_LOG = ".ninja_log"
_LOG = re.compile(r"\.ninja_log|.*\.command\..*tlog", re.IGNORECASE)


def record_build(command: Sequence[str], catalog: Catalog) -> Recording:
    """Takes each log that the build wrote to, below this folder or one that its command names."""
    before = _logs(command)
    program = shutil.which(command[0]) or command[0]
    recording = Recording(subprocess.run([program, *command[1:]]).returncode)
    logs = [log for log, stamp in sorted(_logs(command).items()) if before.get(log) != stamp]
    recording.logs, compiles = logs, []
    for log in logs:
        try:
            for each in _of_ninja(log, program) if log.name == _NINJA_LOG else _of_msbuild(log):
                words = _compiler_words(each)
                if compile := plain_compile(words, each.directory, each.env, catalog):
                    compiles.append(compile)
                elif may_compile(words) and not catalog.family_of(words[0]):
                    recording.skip(words, unknown_compiler(words[0], is_local=True))
                else:
                    recording.leave(words, "only compiles can be repeated from a log")
        except SpecError as error:
            raise TroubleError(f"{log}: {error}") from error
    recording.add_plain(compiles, catalog)
    recording.widen_root(compiles, catalog)
    return recording


def _logs(command: Sequence[str]) -> dict[Path, tuple[int, int]]:
    # A lone slash would have the whole disk searched.
    named = (Path(word.removeprefix("-C")) for word in command[1:] if word not in ("/", "\\"))
    places = {Path.cwd(), *(path.resolve() for path in named if exists(path))}
    tops = {place if place.is_dir() else place.parent for place in places}
    found = {}
    for top in (top for top in tops if tops.isdisjoint(top.parents)):
        for folder, folders, files in os.walk(top):
            folders[:] = (name for name in folders if name != ".git")
            for log in (Path(folder, name) for name in files if _LOG.fullmatch(name)):
                found[log] = log.stat().st_size, log.stat().st_mtime_ns
    return found


def _of_ninja(log: Path, program: str) -> Iterator[Invocation]:
    """The log lists only the outputs that were built, so ninja is asked for their commands."""
    ninja = program if toolchain_name(program) == "ninja" else shutil.which("ninja")
    if not ninja:
        raise SpecError("only ninja can give its commands: put ninja on PATH")
    said = subprocess.run([ninja, "-t", "compdb", "-x"], cwd=log.parent, capture_output=True)
    try:
        entries = json.loads(said.stdout)
    except ValueError:
        why = said.stderr.decode(errors="replace").strip()[:500] or "its answer is not UTF-8 JSON"
        raise SpecError(f"`ninja -t compdb` failed in its folder: {why}") from None
    rows = (line.split("\t") for line in read_text(log).splitlines())
    built = {joined(".", row[3]) for row in rows if len(row) > 3}
    return read_compile_commands([e for e in entries if joined(".", e["output"]) in built])


def _of_msbuild(log: Path) -> Iterator[Invocation]:
    if records := tlog.read_records(read_text(log), log):
        project = tlog.locate(records, [Path.cwd(), *log.parents])[2].as_posix()
        for each in (each for record in records for each in tlog.invocations(record)):
            yield Invocation(each.words, joined(project, each.directory), each.env)


def _compiler_words(invocation: Invocation) -> list[str]:
    """Gives a command with its program's absolute path, and with what its response files hold."""
    program, directory = invocation.words[0], invocation.directory
    if re.search(r"[/\\]", program):
        program = joined(directory, program)
    elif found := shutil.which(program):
        program = Path(found).absolute().as_posix()
    return with_responses([compiler_behind(program), *invocation.words[1:]], directory, set())
