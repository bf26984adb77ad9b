"""Reads MSBuild's command logs, such as `fxc.command.1.tlog`.

A record is a line of `^` and its sources in capitals, then the arguments without the program.
The log names neither the program nor the folder that it ran in, which is the project's.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from app.inputs.logs import read_command_lines
from app.inputs.msbuild.commands import shader_compiler
from app.inputs.paths import as_on_disk, exists, former_place, joined
from app.inputs.shell import Invocation
from app.inputs.spec.document import SpecError
from workers.commands.words import split
from workers.compilers.arguments import CommandError

_PROFILE = re.compile(r'(?:^|\s)[-/]T\s*"?([a-z]+_\d\w*)', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class TrackedCommand:
    file: Path
    line: int
    sources: list[str]
    lines: list[str]


def command_logs(folder: Path) -> list[Path]:
    """The command logs in one of MSBuild's `.tlog` folders."""
    return sorted(f for f in folder.iterdir() if re.search(r"(?i)\.command\..*tlog$", f.name))


def read_records(text: str, file: Path) -> list[TrackedCommand]:
    if re.search(r"(?i)\.(read|write)\.", file.name):
        raise SpecError("it lists files and not commands: give the .command.1.tlog beside it")
    records: list[TrackedCommand] = []
    # Logs that were joined end to end keep their byte-order marks.
    for number, line in enumerate((line.strip("\ufeff \t") for line in text.split("\n")), 1):
        if line.startswith("^"):
            records.append(TrackedCommand(file, number, line[1:].split("|"), []))
        elif line and not records:
            raise SpecError(f"line {number}: a .tlog starts with ^ and the path of a source")
        elif line:
            records[-1].lines.append(line)
    return records


def locate(records: list[TrackedCommand], roots: list[Path]) -> tuple[Path, str | None, Path]:
    """Finds which of `roots` holds the sources, where that root once was, and the project's folder.

    The former place is None if the sources are still where the log says.
    """
    for source in (joined(".", record.sources[0]) for record in records[:100]):
        for root in roots:
            here = as_on_disk(Path(source)) if Path(source).is_absolute() else None
            if here and exists(here) and here.is_relative_to(root):
                return root, None, _project_folder(records[0].file, here, root)
            if former := former_place(root, source):
                here = as_on_disk(root / source[len(former) + 1 :])
                return root, former, _project_folder(records[0].file, here, root)
    return roots[0], None, roots[0]


def _project_folder(log: Path, source: Path, root: Path) -> Path:
    """The log's folder is named after its project, whose name may be cut to 8 letters there."""
    name = log.absolute().parent.name.partition(".")[0].lower()
    folders = [f for f in (*source.parents, *log.absolute().parents) if f.is_relative_to(root)]
    projects = [project for folder in folders for project in sorted(folder.glob("*.vcxproj"))]
    named = [project for project in projects if project.name.lower().startswith(name)]
    return next((project.parent for project in (*named, *projects)), root)


def invocations(record: TrackedCommand) -> Iterator[Invocation]:
    tool = record.file.name.partition(".")[0].lower()
    if not record.lines:
        raise SpecError(
            f"line {record.line}: no command follows this source: is the log cut short?"
        )
    if tool.endswith("custombuild"):
        yield from read_command_lines("\n".join(record.lines))
        return
    line, sources = " ".join(record.lines), record.sources
    # The source comes last, and has no quotes even if its path has spaces.
    if line.lower().endswith(sources[0].lower()) and len(sources) == 1:
        line = line[: -len(sources[0])]
    profile = _PROFILE.search(line)
    program = shader_compiler(profile[1]) if profile else f"{tool}.exe"
    try:
        words = split(f"task.exe {line}")[1:]
    except CommandError as error:
        raise SpecError(f"line {record.line + 1}: {error}") from error
    named = {word.replace("/", "\\").rpartition("\\")[2].lower() for word in words}
    rest = [source for source in sources if source.rpartition("\\")[2].lower() not in named]
    yield Invocation([program, *words, *rest], ".")
