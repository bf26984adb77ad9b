"""`shaderaudit record`: runs a real build, and writes its compiles as a manifest."""

import os
import shlex
import shutil
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.client.progress import say, warn
from app.inputs.catalog import Catalog, CatalogEntry, local_toolchains
from app.recording.manifest import Recording, sum_up
from app.recording.recorder import Recorder
from bitcode.wording import counted, listed

if sys.platform == "linux":
    from app.recording.linux import run_watched
else:
    from app.recording.build_logs import run_logged as run_watched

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
        help="Also record this program, which only the service has registered. Repeatable.",
    )


def record(arguments: Namespace) -> int:
    """Run a build, and write its compiles as a manifest for `check` and `submit`.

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
    catalog = Catalog(lambda: toolchains)
    recorder = Recorder(catalog)
    status = run_watched(command, recorder)
    recording = sum_up(recorder, catalog, command[0], status)
    if recording.compiles:
        # The build may have removed the folder, as `make clean all` does.
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(recording.manifest(output), "utf-8")
    if recorder.logs:
        say(
            "Programs cannot be watched on this system, so a compile that a script starts is "
            f"missed. The commands are from {listed(map(str, recorder.logs))}."
        )
    elif recorder.logs is not None:
        warn("only the logs of ninja and MSBuild can be read here, and the build wrote to none")
    _tell(recording, output, status)
    return status


def _tell(recording: Recording, output: Path, status: int) -> None:
    if recording.compiles:
        say(f"Recorded {counted(len(recording.compiles), 'compile')} below {recording.root}.")
    reasons = Counter(command.reason for command in recording.skipped)
    for reason, count in reasons.most_common(MAX_REASONS):
        warn(f"skipped {counted(count, 'command')}: {reason}")
    if recording.compiles:
        say(f"To audit them: shaderaudit check {shlex.quote(output.as_posix())}")
        return
    if recording.skipped:
        why = "no compile can be audited. To register a compiler, see `shaderaudit toolchain add`"
    elif status:
        why = f"the build ended with status {status} before it compiled anything"
    else:
        why = (
            "nothing was compiled, so the build was probably up to date: clean it and record again"
        )
    warn(f"{why}. {output} {'is as it was' if output.exists() else 'was not written'}.")
