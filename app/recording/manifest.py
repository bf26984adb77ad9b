"""Makes a manifest of what a recorder saw, and says what cannot be audited from it."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.inputs.catalog import PIPED, Catalog, unknown_compiler
from app.inputs.compiles import find_makers
from app.inputs.placement import root_holding
from app.inputs.shell import Invocation
from app.model.report import SkippedCommand
from app.recording.recorder import Recorder, SeenCommand, stamp


@dataclass(frozen=True, slots=True)
class Recording:
    compiles: list[Invocation]
    skipped: list[SkippedCommand]
    root: Path

    def manifest(self, file: Path) -> str:
        """Gives JSON with one command on each line, for a manifest that is saved as `file`."""
        folder = file.absolute().parent.resolve()
        same_drive = folder.drive.lower() == self.root.drive.lower()
        root = Path(os.path.relpath(self.root, folder)) if same_drive else self.root
        builds = [
            {"command": compile.words, "directory": compile.directory, "literal": True}
            | ({"env": compile.env} if compile.env else {})
            for compile in self.compiles
        ]
        return (
            f'{{\n  "root": {json.dumps(root.as_posix())},\n'
            f'  "recorded_root": {json.dumps(self.root.as_posix())},\n'
            f'  "builds": {_rows(builds)},\n'
            f'  "skipped": {_rows([command.model_dump() for command in self.skipped])}\n}}\n'
        )


def _rows(entries: list[dict[str, Any]]) -> str:
    rows = ",".join(f"\n    {json.dumps(entry)}" for entry in entries)
    return f"[{rows}\n  ]" if entries else "[]"


def sum_up(recorder: Recorder, catalog: Catalog, program: str, status: int) -> Recording:
    """Call this once the build, which `program` ran, has ended with this status."""
    skipped = []
    kept: list[SeenCommand] = []
    made: set[str] = set()
    for command in (command for command in recorder.commands if command.counts):
        if reason := _obstacle(command, made):
            skipped.append(SkippedCommand.of(command.invocation.words, reason))
        else:
            kept.append(command)
            made.update(command.files.outputs)
    skipped = sorted(set(skipped), key=lambda command: command.command)
    for name, count in recorder.unseen.items():
        reason = f"the system hid {count:,} of the programs that it started, which may be compilers"
        skipped.append(SkippedCommand.of([name], reason))
    if status and kept:
        reason = f"it ended with status {status}, so the compiles that it did not reach are missing"
        skipped.append(SkippedCommand.of([program], reason))
    compiles = [command.invocation for command in _in_order(kept)]
    return Recording(compiles, skipped, root_holding(Path.cwd(), compiles, catalog))


def _obstacle(command: SeenCommand, made: set[str]) -> str | None:
    """Says why a command cannot be repeated, given the files that earlier compiles make."""
    invocation = command.invocation
    if not command.is_compiler:
        return unknown_compiler(invocation.words[0])
    try:
        "".join([*invocation.words, invocation.directory, *invocation.env.values()]).encode()
    except UnicodeEncodeError:
        return "its words or its directory are not UTF-8"
    sources = command.files.sources
    if not sources or any(path.startswith(("/dev/", "/proc/")) for path in sources):
        return PIPED
    for path, before in command.inputs.items():
        if before and path not in made and (now := stamp(path)) != before:
            return f"the build {'changed' if now else 'deleted'} {Path(path).name} afterwards"
    return None


def _in_order(commands: Sequence[SeenCommand]) -> list[SeenCommand]:
    """Lists each compile once, after those whose outputs it reads.

    A parallel build starts them in another order each time, which must not change their names.
    """
    unique = {repr(command.invocation): command for command in commands}
    commands = list(unique.values())
    read = {path for command in commands for path in command.inputs}
    outputs = [path for command in commands for path in command.files.outputs if path in read]
    if len(outputs) > len(set(outputs)):
        # Only the order says which version of a file a compile read.
        return commands
    depths: list[int] = []
    for at, makers in enumerate(find_makers([command.files for command in commands])):
        depths.append(
            max((depths[maker] + 1 for maker in makers.values() if maker < at), default=0)
        )
    return [unique[key] for _, key in sorted(zip(depths, unique, strict=True))]
