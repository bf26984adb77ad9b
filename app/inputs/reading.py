"""Tells the forms of input apart, and reads each into a spec."""

import atexit
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from app.inputs.catalog import Catalog, may_compile
from app.inputs.compiles import pick_compiles, pick_recorded
from app.inputs.logs import read_command_lines, read_compile_commands
from app.inputs.paths import below, exists, joined
from app.inputs.placement import Move, Placer, root_holding
from app.inputs.programs import Programs
from app.inputs.recorded import with_machine_reads
from app.inputs.shadermake import (
    DEFAULT_SHADER_MODEL,
    ShaderMakeOptions,
    read_shadermake,
    shader_model,
)
from app.inputs.shell import Invocation, unwrapped
from app.inputs.spec.document import JobSpec, SpecError
from app.inputs.spec.expand import has_choices
from app.inputs.spec.parse import load_json, parse_toml, validate
from app.inputs.text import STDIN, read_text
from app.inputs.variables import typed_variables
from app.model.scope import SkippedCommand
from bitcode.wording import counted, listed
from workers.commands.words import split
from workers.compilers.families import in_mode
from workers.scratch import ScratchFolder

MANIFEST = "shaderaudit.toml"

_TEXT_INPUTS = (".toml", ".json", ".cfg", ".vcxproj", ".sln", ".slnx", ".tlog", ".txt", ".log")
_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')
_PROJECT = re.compile(r"\s*<(?:\?xml|Project\b)")


@dataclass(frozen=True, slots=True)
class InputOptions:
    """Where the builds come from, as the command line says."""

    file: Path | None = None
    command: Sequence[str] = ()
    root: Path | None = None
    directory: Path | None = None
    recorded_root: str | None = None
    shader_model: str | None = None
    defines: Sequence[str] = ()
    spirv: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)
    """For a Visual Studio project, as on MSBuild's command line."""
    multiply: bool = False
    """Braces multiply even in commands that a build system wrote."""
    catalog: Catalog = field(default_factory=Catalog)
    files: Sequence[Path] = ()
    """One input of any form in place of `file`, or several that hold shaders."""
    is_local: bool = False
    """The job will run on this machine, and so may use any of its programs."""


@dataclass(frozen=True, slots=True)
class ParsedInput:
    spec: JobSpec
    """Its builds' directories are from the root."""
    placer: Placer
    notes: list[str] = field(default_factory=list)
    """Remarks for whoever runs the command."""
    recorded: bool = False
    """A build system wrote it, rather than a person."""
    caveats: list[str] = field(default_factory=list)
    """What was dropped or rewritten, which the report must say too."""
    producers: Mapping[str, str] = field(default_factory=dict)
    """For builds that were taken out of shaders: by name, the compiler that made each."""
    embedded: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For the same builds: by name, the paths of their sources."""


def read(given: InputOptions) -> ParsedInput:
    if given.command:
        if given.file or given.files:
            raise SpecError("give an input file or a command after `--`, but not both")
        _refuse_misplaced(given, "a command", has_profiles=True)
        return _of_command(given)
    files = [given.file] if given.file else list(given.files)
    may_be_shaders = len(files) > 1 and not any(f.suffix.lower() in _TEXT_INPUTS for f in files)
    if may_be_shaders and (absent := next((file for file in files if not file.exists()), None)):
        raise SpecError(f"{absent}: there is no such file or folder")
    if files and all(map(_may_hold_shaders, files)) and (parsed := _of_shaders(files, given)):
        return parsed
    if len(files) > 1:
        raise SpecError(
            "give one input file, or one command after `--`: only files that hold shaders can be "
            "given several at a time"
        )
    file = files[0] if files else Path()
    file = file / MANIFEST if file.is_dir() and file.suffix.lower() != ".tlog" else file
    if files and files[0].is_dir() and not file.exists():
        raise SpecError(f"{files[0]} holds neither a {MANIFEST} nor any compiled shader")
    if not files and not file.exists():
        raise SpecError(
            f"there is no {MANIFEST} here: name a manifest, a file of commands, a "
            "compile_commands.json, a .vcxproj or a ShaderMake config, put one command after "
            "`--`, or record your build with `shaderaudit record`"
        )
    if _may_hold_shaders(file) and _is_binary(file):
        raise SpecError(f"{file}: it is not text, and no compiled shader was found in it")
    with _naming(file):
        return _of_tlogs(file, given) if file.suffix.lower() == ".tlog" else _of_file(file, given)


def _of_command(given: InputOptions) -> ParsedInput:
    words, state = unwrapped(split(given.command[0]) if len(given.command) == 1 else given.command)
    build = {"command": list(words), "directory": state.directory, "env": state.env}
    parsed = _of_spec(validate({"builds": [build], "partial": True}), given, None)
    # A command that ran elsewhere had another environment than ours.
    if words and not given.recorded_root:
        family = given.catalog.family_of(words[0])
        directory = parsed.placer.root / parsed.spec.builds[0].directory
        parsed.spec.env, secrets = typed_variables(
            words, directory, family and in_mode(family, words)
        )
        if secrets := [name for name in secrets if name not in state.env]:
            parsed.caveats.append(
                f"The command mentions {listed(secrets)}. What may be secret is kept back. "
                "If it decides the output, give it with --env."
            )
    return parsed


def read_recording(file: Path) -> JobSpec:
    """Gives a recording as it was written, without looking for its sources."""
    with _naming(file):
        return validate(with_machine_reads(load_json(read_text(file))))


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        name = "stdin" if file == STDIN else file
        raise SpecError("\n".join(f"{name}: {line}" for line in str(error).split("\n"))) from error


def _refuse_misplaced(given: InputOptions, form: str, *, has_profiles: bool) -> None:
    if given.shader_model and has_profiles:
        raise SpecError(f"--shader-model is for a ShaderMake config: {form} has its own -T")
    if given.properties:
        raise SpecError("--configuration, --platform and --property are for a .vcxproj")


def _may_hold_shaders(path: Path) -> bool:
    """A pipe is never searched, since it can be read only once."""
    if path.suffix.lower() in _TEXT_INPUTS:
        return False
    return not (path / MANIFEST).exists() if path.is_dir() else path.is_file()


def _is_binary(file: Path) -> bool:
    """UTF-16 has NULs too, but never two characters' worth in a row."""
    with file.open("rb") as stream:
        return bytes(4) in stream.read(4096)


def _of_shaders(files: Sequence[Path], given: InputOptions) -> ParsedInput | None:
    """Gives None if the files hold no shader."""
    from app.inputs.shaders import read_shaders

    @cache
    def root() -> Path:
        stack = ExitStack()
        atexit.register(stack.close)
        return stack.enter_context(ScratchFolder()).path.resolve() / "embedded"

    found = read_shaders(files, root)
    if not found.builds:
        if found.skipped:
            raise SpecError(f"{found.skipped[0].command}: {found.skipped[0].reason}")
        return None
    _refuse_misplaced(given, "each shader", has_profiles=True)
    if given.root or given.directory or given.recorded_root:
        raise SpecError("shaders bring their own sources, so they take no --root or --directory")
    placer = Placer(root(), root(), given.catalog)
    for build in found.builds:
        placer.directory(build.directory)
    spec = JobSpec(builds=found.builds, skipped=found.skipped, partial=True)
    return ParsedInput(
        spec, placer, caveats=[*found.notes], producers=found.producers, embedded=found.sources
    )


def _of_file(file: Path, given: InputOptions) -> ParsedInput:
    text = read_text(file)
    # A pipe, as from `<(ninja -t commands)`, is in no folder of the project.
    folder = file.absolute().parent.resolve() if file != STDIN and file.is_file() else None
    suffix = file.suffix.lower()
    if suffix == ".vcxproj" or _PROJECT.match(text):
        return _of_project(text, (folder or Path.cwd()) / file.name, given)
    if suffix in (".sln", ".slnx"):
        raise SpecError("it is a solution: give the .vcxproj of a project that has shaders")
    _refuse_misplaced(given, "each of these commands", has_profiles=suffix in (".toml", ".json"))
    if suffix == ".toml":
        return _of_spec(parse_toml(text), given, folder, is_manifest=True)
    if suffix == ".json" or _JSON.match(text):
        document = load_json(text)
        if isinstance(document, list):
            return _of_log(read_compile_commands(document), given, _placer(given, folder))
        return _of_spec(validate(with_machine_reads(document)), given, folder, is_manifest=True)
    if suffix == ".cfg" or given.shader_model:
        model = shader_model(given.shader_model or DEFAULT_SHADER_MODEL)
        builds = read_shadermake(text, ShaderMakeOptions(model, given.defines, given.spirv))
        if not builds:
            raise SpecError("it lists no shaders, outside comments and #ifdef blocks")
        return _of_spec(JobSpec(builds=builds), given, folder)
    placer = _placer(given, folder)
    lines = read_command_lines(text, is_here=lambda folder: bool(placer.from_root(folder)))
    return _of_log(lines, given, placer, is_partial=True)


def _placer(
    given: InputOptions, folder: Path | None, own_root: Path | None = None, move: Move | None = None
) -> Placer:
    here = Path.cwd()
    start = given.directory.resolve() if given.directory else folder or here
    root = (given.root or own_root or (here if start.is_relative_to(here) else start)).resolve()
    for what, path in (("the source root", root), ("--directory", start)):
        if not path.is_dir():
            raise SpecError(f"{what}, {path}, is not a folder")
    if not (given.directory or own_root or start.is_relative_to(root)):
        start = here if here.is_relative_to(root) else root
    move = Move(given.recorded_root, root) if given.recorded_root else move
    return Placer(root, start, given.catalog, move, is_local=given.is_local)


def _of_spec(
    spec: JobSpec, given: InputOptions, folder: Path | None, *, is_manifest: bool = False
) -> ParsedInput:
    own_root = (folder or Path.cwd()) / (spec.root or ".").replace("\\", "/")
    move = None
    if spec.recorded_root:
        own_root = _recorded_place(spec, [own_root, given.root or Path.cwd()])
        move = Move(spec.recorded_root, own_root.resolve())
    placer = _placer(given, folder, own_root if is_manifest else None, move)
    for build in spec.builds:
        if not (build.recorded or build.written_at):
            build.directory = placer.directory(build.directory)
    if spec.recorded_root:
        spec.partial = True
        spec.builds = pick_recorded(spec.builds, placer)
    return ParsedInput(spec, placer, recorded=bool(spec.recorded_root))


def _recorded_place(spec: JobSpec, folders: list[Path]) -> Path:
    """Takes the first folder that has a recording's files, since its manifest may have moved."""
    top = joined(".", spec.recorded_root or "")
    named = (joined(b.directory, word) for b in spec.builds[:10] for word in b.command or ())
    paths = [path for path in (below(top, path) for path in named) if path]
    paths += (p for b in spec.builds[:10] if b.recorded for p in b.recorded.reads if p[0] != "/")
    holding = (f for f in folders if any(exists(f / p) and (f / p).is_file() for p in paths))
    return next(holding, folders[0])


def _of_project(text: str, file: Path, given: InputOptions) -> ParsedInput:
    from app.inputs.msbuild.commands import read_project

    found = read_project(text, file, given.properties)
    builds = [each for each in found.invocations if _may_be_build(each.words, given)]
    if not (found.skipped or builds):
        raise SpecError("it has no FxCompile items, nor other compiles, in this configuration")
    # A project's outputs, and often its headers, lie above its own folder.
    base = Path.cwd() if file.is_relative_to(Path.cwd()) else file.parent
    placer = _placer(given, file.parent, root_holding(base, builds, given.catalog))
    parsed = _of_log(found.invocations, given, placer, found.skipped)
    parsed.caveats.extend(found.notes)
    parsed.notes.insert(0, f"Reading {file.name} as {found.configuration}.")
    return parsed


def _may_be_build(words: Sequence[str], given: InputOptions) -> bool:
    return may_compile(words) or given.catalog.is_compiler(words[0])


def _of_tlogs(path: Path, given: InputOptions) -> ParsedInput:
    """Reads one of MSBuild's command logs, or the folder that has a project's."""
    from app.inputs.msbuild import tlog

    _refuse_misplaced(given, "each of these commands", has_profiles=True)
    records, invocations = [], []
    for file in tlog.command_logs(path) if path.is_dir() else [path]:
        with _naming(Path(file.name)) if path.is_dir() else nullcontext():
            found = tlog.read_records(read_text(file), file)
            invocations += [each for record in found for each in tlog.invocations(record)]
            records += found
    if not records:
        raise SpecError("it holds no commands")
    roots = [given.root.resolve()] if given.root else [Path.cwd(), *path.resolve().parents]
    root, former, project = tlog.locate(records, roots)
    placer = _placer(given, project, root, Move(former, root) if former else None)
    parsed = _of_log(invocations, given, placer, is_partial=True)
    if former and not given.recorded_root:
        parsed.notes.insert(0, f"Taking {root} for the log's {former}.")
    return parsed


def _of_log(
    invocations: Iterable[Invocation],
    given: InputOptions,
    placer: Placer,
    skipped: Sequence[SkippedCommand] = (),
    *,
    is_partial: bool = False,
) -> ParsedInput:
    programs = Programs(placer, is_local=given.is_local, recorded=True)
    builds, unaudited, counts = pick_compiles(invocations, placer, programs)
    skipped = [*skipped, *unaudited]
    others = listed(f"{count:,} {name[:40]}" for name, count in counts.most_common())
    if not builds:
        raise SpecError(_why_empty(others, skipped))
    notes = []
    if counts:
        notes.append(f"Skipped {counted(counts.total(), 'other command')}: {others}.")
    if given.multiply:
        for build in builds:
            build.literal = False
    elif any(has_choices(word) for build in builds[:100] for word in build.command or ()):
        notes.append(
            "Braces are passed on as they stand. Add --multiply if {0,1} means two builds."
        )
    spec = JobSpec(builds=builds, skipped=skipped, partial=is_partial)
    return ParsedInput(spec, placer, notes, recorded=True)


def _why_empty(others: str, skipped: Sequence[SkippedCommand]) -> str:
    message = "it holds no compile that can be audited"
    message += f", only commands of other programs ({others})" if others else ""
    if skipped:
        return f"{message}: {skipped[0].reason}"
    return (
        f"{message}. Check the file's name, which tells a manifest (.toml) and a ShaderMake config "
        "(.cfg) from a list of commands; to audit one source, put its command after `--`"
    )
