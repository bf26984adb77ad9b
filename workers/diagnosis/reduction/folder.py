"""Writes a candidate out: as sources for the audit's runner, or as a folder for the user."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from workers.audit.context import JobContext
from workers.diagnosis import bundle
from workers.diagnosis.reduction.candidate import CandidateBuild
from workers.model.request import SOURCE_ROOT, AuditOptions
from workers.sources.archive import unpack

MANIFEST = "shaderaudit.toml"
REPORT = "report.md"
BUNDLE = "bundle.zip"
IR_FILE = "before-pass.ll"


def as_sources(files: Mapping[str, bytes], context: JobContext, scratch: Path) -> JobContext:
    """Gives a context whose sources are just these files, with the times and modes of any job's."""
    folder = Path(mkdtemp(dir=scratch))
    members = {"": b"", **files}.items()
    bundle.write_zip(
        folder / "files.zip",
        ((f"{bundle.SOURCES}/{name}", [data] if data else []) for name, data in members),
    )
    tree = unpack(folder / "files.zip", folder / "files")
    return replace(context, sources=folder / "files" / bundle.SOURCES, tree=tree)


def write_input(
    folder: Path,
    candidate: CandidateBuild,
    commands: Sequence[Sequence[str]],
    options: AuditOptions,
) -> None:
    """Writes its files, and a manifest with which `shaderaudit check` shows the problem there."""
    (folder / candidate.directory).mkdir(parents=True, exist_ok=True)
    for name, data in candidate.files.items():
        (folder / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            (folder / name).write_bytes(data)
    lines = _manifest(candidate, commands, options)
    (folder / MANIFEST).write_bytes("".join(f"{line}\n" for line in lines).encode(errors="replace"))


def _manifest(
    candidate: CandidateBuild, commands: Sequence[Sequence[str]], options: AuditOptions
) -> Iterator[str]:
    yield "# In this folder, `shaderaudit check` shows the problem."
    yield from _pairs(
        runs=options.runs,
        vary=options.vary,
        same_process=options.same_process,
        root_at=options.root_at != SOURCE_ROOT and options.root_at,
        ignore_outputs=options.ignore_outputs,
    )
    yield "\n[[builds]]"
    yield from _pairs(
        command=len(commands) == 1 and commands[0],
        steps=len(commands) > 1 and commands,
        directory=candidate.directory != "." and candidate.directory,
        literal=any("{" in word for words in commands for word in words),
    )
    if candidate.env:
        yield "\n[builds.env]"
        yield from (f"{_toml(name)} = {_toml(value)}" for name, value in candidate.env.items())


def _pairs(**keys: object) -> Iterator[str]:
    return (f"{key} = {_toml(value)}" for key, value in keys.items() if value)


def _toml(value: object) -> str:
    """JSON's strings, numbers, booleans and arrays are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
