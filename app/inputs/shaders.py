"""Makes builds of the sources and arguments that shaders embed, wherever the shaders are packed.

All that comes out of a shader is untrusted. Its names are placed inside a folder of ours, and its
commands run only in a sandbox.
"""

import mmap
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

import bitcode
from app.inputs.paths import ABSOLUTE
from app.inputs.spec.document import BuildSpec, SpecError
from app.inputs.spec.names import NameParts, default_name
from app.model.scope import SkippedCommand
from bitcode.dxbc import pdb
from bitcode.dxbc.container import read_container
from bitcode.embedded_source import EmbeddedCompile, embedded_compile
from bitcode.errors import BitcodeError
from bitcode.inspection import HeldFile
from workers.commands.words import map_argument
from workers.compilers.arguments import Argument, Use
from workers.compilers.families import FAMILIES
from workers.sources.archive import MAX_BYTES, MAX_FILES

NO_SOURCE = "it embeds no source: compile it with -Zi -Qembed_debug or -g, or give its PDB too"
NO_SHADER = "no compiled shader was found in it"
MAX_NAME_BYTES = 1024
_INCLUDE = re.compile(rb'(#[ \t]*include[ \t]*["<])([^">\r\n\0]{1,1024})(?=[">])')
# Stands for the folder in which the compiler ran, deep enough for any `..` to stay below it.
_WORKING_FOLDER = "/working" + "/_" * 32


class UnusableShaderError(Exception):
    """Its message says why a shader's compile cannot be repeated."""


@dataclass(frozen=True, slots=True)
class ShaderCompile:
    """A command, and the files that it needs by their paths from a source root of its own."""

    words: tuple[str, ...]
    directory: str
    files: dict[str, bytes]
    producer: str
    unknown: str
    """What the compiler did not embed, and is therefore missing from the command."""


def compile_of(data: bytes) -> ShaderCompile:
    """Raises UnusableShaderError, or BitcodeError for a damaged shader."""
    shader = embedded_compile(data)
    if not shader:
        raise UnusableShaderError(NO_SOURCE)
    family = FAMILIES.get(shader.compiler)
    given = family and family.embedded_arguments(shader)
    if not (family and given):
        raise UnusableShaderError(f"the arguments of {shader.producer[:100]} are not known")
    if any(re.search("[\0\ud800-\udfff]", word) for word in (*given.words, *shader.sources)):
        raise UnusableShaderError("its arguments or its files' names are not text")
    arguments = family.read(given.words)
    arguments += _include_paths(shader, arguments)
    layout = _Layout(shader.sources, [a.value for a in arguments if a.use is Use.SEARCH])
    words = [word for argument in arguments for word in layout.placed(argument).words]
    source = layout.spelling(shader.main_file)
    command = (family.programs[0], *words, f"./{source}" if source[0] in "-@" else source)
    return ShaderCompile(command, layout.directory, layout.files(), shader.producer, given.unknown)


def _include_paths(shader: EmbeddedCompile, arguments: Sequence[Argument]) -> list[Argument]:
    """Works out the include paths from where the files were found, if no argument gives them."""
    if any(argument.use is Use.SEARCH for argument in arguments):
        return []
    paths = {posixpath.normpath(_slashed(name)): text for name, text in shader.sources.items()}
    by_last_part: dict[str, list[str]] = {}
    for path in paths:
        by_last_part.setdefault(posixpath.basename(path), []).append(path)
    folders: dict[str, None] = {}
    for path, text in paths.items():
        for _, written in _INCLUDE.findall(text):
            name = posixpath.normpath(_slashed(written.decode(errors="replace")))
            if posixpath.normpath(posixpath.join(posixpath.dirname(path), name)) not in paths:
                alike = by_last_part.get(posixpath.basename(name), ())
                ends = (p.removesuffix(name) for p in alike if f"/{p}".endswith(f"/{name}"))
                folders |= dict.fromkeys(posixpath.normpath(end) for end in ends)
    return [Argument("-I", folder, (f"-I{folder}",), Use.SEARCH) for folder in folders]


def _slashed(name: str) -> str:
    return name.replace("\\", "/")


class _Layout:
    """Places a compile's files below one folder, and keeps their positions to each other."""

    def __init__(self, sources: Mapping[str, bytes], include_paths: Sequence[str]) -> None:
        self._sources = {_absolute(name): text for name, text in sources.items()}
        folders = {posixpath.dirname(path) for path in self._sources}
        searched = {*map(_absolute, include_paths)}
        folders |= {f for f in searched if any(p.startswith(f"{f}/") for p in self._sources)}
        is_relative = not all(ABSOLUTE.match(name) for name in sources)
        self._top = posixpath.commonpath([*folders, *[_WORKING_FOLDER] * is_relative])
        self._working = _WORKING_FOLDER if is_relative else self._top
        self.directory = posixpath.relpath(self._working, self._top)

    def spelling(self, name: str) -> str:
        """Gives the way to a file from the build's directory, which never leaves the root."""
        path = _absolute(name)
        is_inside = posixpath.commonpath([path, self._top]) == self._top
        return posixpath.relpath(path, self._working) if is_inside else "absent"

    def placed(self, argument: Argument) -> Argument:
        if argument.use in (Use.OUTPUT, Use.SIDE_OUTPUT):
            return map_argument(argument, _output_name)
        return map_argument(argument, self.spelling)

    def files(self) -> dict[str, bytes]:
        files = {
            posixpath.relpath(path, self._top): self._with_relative_includes(path, text)
            for path, text in self._sources.items()
        }
        for path in files:
            if (
                len(path.encode()) > MAX_NAME_BYTES
                or max(map(len, path.encode().split(b"/"))) > 255
            ):
                raise UnusableShaderError("the name of one of its files is too long")
        folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        working = Path(self.directory)
        if files.keys() & {*folders, *(p.as_posix() for p in (working, *working.parents))}:
            raise UnusableShaderError("one of its files has the name of a folder")
        return files

    def _with_relative_includes(self, path: str, text: bytes) -> bytes:
        """Engines include files by absolute names, such as `/Engine/Common.ush`."""

        def relative(found: re.Match[bytes]) -> bytes:
            name = found[2].decode(errors="replace")
            if not (ABSOLUTE.match(name) and _absolute(name) in self._sources):
                return found[0]
            return found[1] + posixpath.relpath(_absolute(name), posixpath.dirname(path)).encode()

        return _INCLUDE.sub(relative, text)


def _absolute(name: str) -> str:
    """Gives a normal path with one leading slash and no colon, which Windows takes for a drive."""
    name = _slashed(name)
    path = f"/{name}" if ABSOLUTE.match(name) else f"{_WORKING_FOLDER}/{name}"
    return posixpath.normpath("/" + path.replace(":", "").lstrip("/"))


def _output_name(path: str) -> str:
    name = _slashed(path).rpartition("/")[2].replace(":", "")
    return name if name.strip(".") else "pdb/"


@dataclass(slots=True)
class PackedShaders:
    """The compiles of all the shaders in some files."""

    builds: list[BuildSpec] = field(default_factory=list)
    skipped: list[SkippedCommand] = field(default_factory=list)
    producers: dict[str, str] = field(default_factory=dict)
    """By each build's name, the version of the compiler that made its shader."""
    notes: dict[str, None] = field(default_factory=dict)
    sources: dict[str, Sequence[str]] = field(default_factory=dict)
    """By each build's name, the paths of its sources from the root."""


def read_shaders(inputs: Sequence[Path], make_root: Callable[[], Path]) -> PackedShaders:
    """Writes the embedded sources below a root, in one folder for each distinct set of them."""
    found, trees = PackedShaders(), _Trees(make_root)
    labelled: dict[tuple[str, tuple[str, ...]], tuple[str, NameParts, ShaderCompile]] = {}
    unusable: list[tuple[SkippedCommand, bytes | None]] = []
    hashes: set[bytes | None] = set()
    empty: list[Path] = []
    for label, held in _held_shaders(inputs, empty):
        try:
            if held.error:
                raise UnusableShaderError(held.error)
            compile = compile_of(held.data)
        except (BitcodeError, UnusableShaderError) as error:
            unusable.append((SkippedCommand.of([label], str(error)), _shader_hash(held)))
            continue
        if held.format == "pdb":
            hashes.add(_shader_hash(held))
        directory = posixpath.normpath(f"{trees.add(compile.files)}/{compile.directory}")
        parts = default_name([compile.words], compile.directory, None)
        labelled.setdefault((directory, compile.words), (label, parts, replace(compile, files={})))
    # A stripped shader is audited through its PDB, which has the same hash.
    found.skipped = [skipped for skipped, key in unusable if key is None or key not in hashes]
    if labelled or unusable:
        found.skipped += (SkippedCommand.of([p.as_posix()], NO_SHADER) for p in empty)
    counts = Counter(parts.text for _, parts, _ in labelled.values())
    for (directory, words), (label, parts, compile) in labelled.items():
        name = parts.text + f" in {NameParts(label).text}" * (counts[parts.text] > 1)
        while name in found.producers:  # Members of an archive may share a name.
            counts[parts.text] += 1
            name = f"{parts.text} #{counts[parts.text]}"
        found.producers[name] = compile.producer
        found.sources[name] = trees.paths[directory.partition("/")[0]]
        found.builds.append(
            BuildSpec(name=name, command=[*words], directory=directory, literal=True)
        )
        if compile.unknown:
            note = f"{words[0]} did not embed {compile.unknown}, so builds run without them."
            found.notes[note] = None
    return found


def holds_shaders(path: Path) -> bool:
    return any(held.is_shader for _, held in _shaders_in(path))


def _held_shaders(inputs: Iterable[Path], empty: list[Path]) -> Iterator[tuple[str, HeldFile]]:
    """Adds to `empty` the inputs in which nothing is found."""
    for path in inputs:
        held = _shaders_in(path)
        if first := next(held, None):
            yield first
            yield from held
        else:
            empty.append(path)


def _shaders_in(top: Path) -> Iterator[tuple[str, HeldFile]]:
    """Yields each shader, and each file that may hold some but cannot be opened."""
    for path in _files_below(top):
        try:
            if not path.stat().st_size:
                continue
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                for held in bitcode.unpack(data):
                    if held.is_shader or held.error:
                        yield " > ".join([path.as_posix(), *held.member]), held
        except OSError as error:
            raise SpecError(f"{path}: cannot read it: {error.strerror}") from error
        except BitcodeError as error:
            raise SpecError(f"{path}: {error}") from error


def _files_below(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _shader_hash(held: HeldFile) -> bytes | None:
    with suppress(BitcodeError):
        if held.format in ("dxbc", "pdb"):
            data = pdb.read_pdb(held.data).container if held.format == "pdb" else held.data
            part = read_container(data).find("HASH")
            return part.data if part else None
    return None


class _Trees:
    """Writes each distinct set of sources once. Permutations of one shader share a set."""

    def __init__(self, make_root: Callable[[], Path]) -> None:
        self.paths: dict[str, list[str]] = {}
        """By each set's folder, its files from the root."""
        self._make_root = make_root
        self._size = self._count = 0

    def add(self, files: Mapping[str, bytes]) -> str:
        listing = sorted((path, sha256(text).hexdigest()) for path, text in files.items())
        folder = sha256(ascii(listing).encode()).hexdigest()[:16]
        for path, text in () if folder in self.paths else files.items():
            self._size += len(text)
            self._count += 1
            if self._size > MAX_BYTES or self._count > MAX_FILES:
                raise SpecError(
                    f"the embedded sources pass the limit of {MAX_FILES:,} files or "
                    f"{MAX_BYTES >> 30} GiB: give fewer shaders at a time"
                )
            target = self._make_root() / folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text)
        self.paths.setdefault(folder, [f"{folder}/{path}" for path in files])
        return folder
