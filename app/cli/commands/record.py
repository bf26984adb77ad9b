"""`shaderaudit record`: runs a real build, and writes its actions as a manifest."""

import os
import shlex
import shutil
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.inputs.catalog import Catalog, CatalogEntry, local_toolchains
from app.recording.manifest import Recording
from app.reports.terminal import say, warn
from bitcode.wording import counted, listed

if sys.platform == "linux":
    from app.recording.linux import record_build
else:
    from app.recording.build_logs import record_build

MAX_REASONS = 5


def configure(parser: CommandParser) -> None:
    parser.runs(record).take_command()
    parser.usage = "%(prog)s -o FILE [--compiler NAME] -- COMMAND..."
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="The manifest, in JSON.")
    add(
        "--compiler",
        action="append",
        default=[],
        metavar="NAME",
        help="A compiler that only the service has registered. Repeatable.",
    )


def record(arguments: Namespace) -> int:
    """Run a build, and write down each command that makes a file, for `check` and `submit`.

    The build keeps its output and its exit status. It must not be up to date: clean it first.
    """
    command, output = arguments.command, arguments.output
    if not command:
        raise TroubleError("put the build's command after `--`, as in: record -o b.json -- make")
    if output.is_dir() or output.suffix.lower() in (".toml", ".cfg", ".tlog", ".vcxproj"):
        raise TroubleError(f"-o {output}: give the name of a JSON file, such as builds.json")
    if not shutil.which(command[0]):
        cause = "is not executable" if Path(command[0]).exists() else "is not found"
        raise TroubleError(f"{command[0]} {cause}")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise TroubleError(f"-o {output}: you may not write there")
    toolchains = [*local_toolchains(), *(CatalogEntry(Path(n).name) for n in arguments.compiler)]
    recording = record_build(command, Catalog(lambda: toolchains))
    is_saved = bool(recording.builds) and not recording.is_cut_short
    if is_saved:
        if status := recording.status:
            reason = (
                f"it ended with status {status}, so the commands that it did not reach are missing"
            )
            recording.skip(command[:1], reason)
        # The build may have removed the folder, as `make clean all` does.
        output.parent.mkdir(parents=True, exist_ok=True)
        recording.save(output)
    if recording.logs:
        say(
            "Programs cannot be watched on this system, so a compile that a script starts is "
            f"missed. The commands are from {listed(map(str, recording.logs))}."
        )
    elif recording.logs is not None:
        warn("only the logs of ninja and MSBuild can be read here, and the build wrote to none")
    if is_saved:
        left = len(set(recording.unrepeatable))
        more = f"; {left:,} more cannot be repeated alone" if left else ""
        say(f"Recorded {counted(len(recording.builds), 'command')} below {recording.root}{more}.")
    for reason, count in Counter(each.reason for each in recording.skipped).most_common(
        MAX_REASONS
    ):
        warn(f"skipped {counted(count, 'command')}: {reason}")
    if is_saved:
        say(f"To audit them: shaderaudit check {shlex.quote(output.as_posix())}")
    else:
        state = "is as it was" if output.exists() else "was not written"
        warn(f"{_why_not(recording)}. {output} {state}.")
    return recording.status


def _why_not(recording: Recording) -> str:
    if recording.is_cut_short:
        return "the build was cut short"
    if recording.skipped or recording.unrepeatable:
        return "no command can be repeated alone: try `shaderaudit rebuild`"
    if recording.status:
        return f"the build ended with status {recording.status} before it made anything"
    return "nothing was made, so the build was probably up to date: clean it and record again"
