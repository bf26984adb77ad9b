"""Tells the forms of input apart, and reads each into a spec."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from app.inputs.compiles import pick_compiles
from app.inputs.logs import read_command_lines, read_compile_commands
from app.inputs.placement import Placer
from app.inputs.shadermake import DEFAULT_SHADER_MODEL, Settings, read_shadermake, shader_model
from app.inputs.shell import Invocation, without_launchers
from app.spec.document import BuildSpec, JobSpec
from app.spec.errors import SpecError
from app.spec.parse import load_json, parse_toml, validate
from bitcode.wording import counted, listed
from workers.commands.words import split

MANIFEST = "shaderaudit.toml"
MAX_BYTES = 512 << 20

_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')


@dataclass(frozen=True, slots=True)
class Source:
    """Where the builds come from, as the command line says."""

    file: Path | None = None
    command: Sequence[str] = ()
    root: Path | None = None
    directory: Path | None = None
    recorded_root: str | None = None
    shader_model: str | None = None
    defines: Sequence[str] = ()
    spirv: bool = False


@dataclass(frozen=True, slots=True)
class Reading:
    spec: JobSpec
    """Its builds' directories are from the root."""
    placer: Placer
    notes: list[str] = field(default_factory=list)
    recorded: bool = False
    """A build system wrote it, rather than a person."""


def read(source: Source) -> Reading:
    if source.command:
        if source.shader_model:
            raise SpecError("--shader-model is for a ShaderMake config: a command has its own -T")
        words = split(source.command[0]) if len(source.command) == 1 else source.command
        build = BuildSpec(command=list(without_launchers(words)))
        return _of_spec(JobSpec(builds=[build]), source, None)
    file = source.file or Path()
    file = file / MANIFEST if file.is_dir() else file
    if source.file is None and not file.exists():
        raise SpecError(
            f"there is no {MANIFEST} here: name a manifest, a file of commands, a "
            "compile_commands.json or a ShaderMake config, or put one command after `--`"
        )
    try:
        return _read_file(file, source)
    except SpecError as error:
        name = "stdin" if file == Path("-") else file
        raise SpecError("\n".join(f"{name}: {line}" for line in str(error).split("\n"))) from error


def _read_file(file: Path, source: Source) -> Reading:
    text = _text(file)
    # A pipe, as from `<(ninja -t commands)`, is in no folder of the project.
    folder = file.absolute().parent.resolve() if file != Path("-") and file.is_file() else None
    suffix = file.suffix.lower()
    if source.shader_model and suffix in (".toml", ".json"):
        raise SpecError("--shader-model is for a ShaderMake config: these commands have their -T")
    if suffix == ".toml":
        return _of_spec(parse_toml(text), source, folder, is_manifest=True)
    if suffix == ".json" or _JSON.match(text):
        document = load_json(text)
        if isinstance(document, list):
            return _of_log(read_compile_commands(document), source, folder)
        return _of_spec(validate(document), source, folder, is_manifest=True)
    if suffix == ".cfg" or source.shader_model:
        model = shader_model(source.shader_model or DEFAULT_SHADER_MODEL)
        builds = read_shadermake(text, Settings(model, source.defines, source.spirv))
        if not builds:
            raise SpecError("it lists no shaders, outside comments and #ifdef blocks")
        return _of_spec(JobSpec(builds=builds), source, folder)
    return _of_log(read_command_lines(text), source, folder)


def _text(file: Path) -> str:
    try:
        with sys.stdin.buffer if file == Path("-") else file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot read it: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise SpecError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    if b"\0" in data:
        raise SpecError("it is UTF-16, as Windows PowerShell writes, or not text: save it as UTF-8")
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"line {line} is not UTF-8: save the file as UTF-8") from error


def _placer(source: Source, folder: Path | None, own_root: Path | None = None) -> Placer:
    here = Path.cwd()
    start = source.directory.resolve() if source.directory else folder or here
    root = (source.root or own_root or (here if start.is_relative_to(here) else start)).resolve()
    for what, path in (("the source root", root), ("--directory", start)):
        if not path.is_dir():
            raise SpecError(f"{what}, {path}, is not a folder")
    if not (source.directory or own_root or start.is_relative_to(root)):
        start = here if here.is_relative_to(root) else root
    return Placer(root, start, source.recorded_root)


def _of_spec(
    spec: JobSpec, source: Source, folder: Path | None, *, is_manifest: bool = False
) -> Reading:
    own_root = (folder or Path.cwd()) / (spec.root or ".").replace("\\", "/")
    placer = _placer(source, folder, own_root if is_manifest else None)
    for build in spec.builds:
        build.directory = placer.directory(build.directory)
    return Reading(spec, placer)


def _of_log(invocations: Iterable[Invocation], source: Source, folder: Path | None) -> Reading:
    placer = _placer(source, folder)
    builds, skipped = pick_compiles(invocations, placer)
    others = listed(f"{count:,} {name[:40]}" for name, count in skipped.most_common())
    if not builds:
        raise SpecError(
            "it holds no compile by dxc, clang, llvm-link or opt"
            + (f", only commands of other programs ({others})" if skipped else "")
            + ". A manifest's name ends in .toml, and a ShaderMake config's in .cfg; "
            "to audit one source, put its command after `--`"
        )
    notes = [f"Skipped {counted(skipped.total(), 'other command')}: {others}."] if skipped else []
    return Reading(JobSpec(builds=builds), placer, notes, recorded=True)
