"""Gives the sources and arguments that a compiler embedded in a shader (-Zi, -g).

All of it comes from the file and is untrusted: a name is not a path, nor an argument safe to run.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bitcode.bitstream.reader import read_bitstream
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget, collector_paused
from bitcode.dxbc import pdb
from bitcode.dxbc.container import Container, read_container
from bitcode.dxbc.parts import read_source_info
from bitcode.llvm.file import split
from bitcode.llvm.graph import Graph
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles import BlockId
from bitcode.spirv.module import SpirvModule, read_module
from bitcode.spirv.reader import SpirvInstruction
from bitcode.wording import decoded

# By the number that Khronos has registered for the tool.
_GENERATORS = {8: "glslang", 13: "glslc", 14: "dxc", 40: "slangc"}
# By execution model, under the names that glslang's -S takes.
_STAGES = {
    **dict(enumerate(("vert", "tesc", "tese", "geom", "frag", "comp"))),
    **dict(enumerate(("rgen", "rint", "rahit", "rchit", "rmiss", "rcall"), 5313)),
    **dict(enumerate(("task", "mesh"), 5267)),
    **dict(enumerate(("task", "mesh"), 5364)),
}
_SPIRV_MAGIC = b"\x03\x02\x23\x07", b"\x07\x23\x02\x03"
# SPIR-V 1.0 has no OpModuleProcessed, so glslang writes it as comments above the source.
_OPTION_COMMENTS = re.compile(rb"((?:// OpModuleProcessed [^\n]*\n)+)#line 1\n")
_TEXT_OVERHEAD = 64
_DXC_OPTIONS, _DXC_COMMIT = "dxc-cl-option:", "dxc-commit-hash:"


@dataclass(frozen=True, slots=True)
class EmbeddedCompile:
    """The compile that made a shader, as far as the shader tells."""

    compiler: str
    """`dxc`, `glslang`, `glslc` or `slangc`; empty for any other."""
    producer: str
    """The compiler's version, in its own words."""
    main_file: str
    sources: dict[str, bytes]
    arguments: tuple[str, ...]
    """For dxc, the words of its command line. Otherwise the text of each OpModuleProcessed."""
    defines: tuple[str, ...] = ()
    """The macros that DXIL lists apart from the arguments, as NAME=VALUE."""
    entry: str = ""
    stage: str = ""
    """Only for SPIR-V."""
    spirv: bool = False


def embedded_compile(data: bytes) -> EmbeddedCompile | None:
    """Reads a DXIL container, a shader's PDB or a SPIR-V module. None if it holds no source.

    Raises BitcodeError for a damaged file.
    """
    budget = Budget(MAX_INSPECTION_SECONDS)
    if data.startswith(_SPIRV_MAGIC):
        return _of_spirv(read_module(data, budget), budget)
    if data.startswith(pdb.MAGIC):
        data = pdb.read_pdb(data).container
    if not data.startswith(b"DXBC"):
        return None
    container = read_container(data)
    if (private := container.find("PRIV")) and private.data.startswith(pdb.MAGIC):
        container = read_container(pdb.read_pdb(private.data).container)
    return _of_container(container, budget)


@collector_paused()
def _of_container(container: Container, budget: Budget) -> EmbeddedCompile | None:
    program = container.find("ILDB") or container.find("STAT")
    graph = Graph()
    if program and program.bitcode:
        stream = read_bitstream(program.bitcode, budget, skip={BlockId.FUNCTION})
        graph = next((ModuleReader(one, budget).graph for one in split(stream).modules), graph)

    def strings(name: str) -> list[list[bytes]]:
        rows = []
        for node in graph.named_node(name):
            rows.append([graph.raw_string(ref) for ref in graph.refs[node]])
            # A small module can list the same row, or the same long text, any number of times.
            budget.count_unpacked(sum(len(text) + _TEXT_OVERHEAD for text in rows[-1]))
        return rows

    def texts(name: str) -> tuple[str, ...]:
        return tuple(decoded(text) for row in strings(name) for text in row)

    sources = {decoded(row[0]): row[1] for row in strings("dx.source.contents") if len(row) == 2}
    arguments = texts("dx.source.args")
    if part := container.find("SRCI"):  # Then the module holds only placeholders.
        info = read_source_info(part.view())
        sources = {decoded(name): text for name, text in info.files}
        pairs = ((option and f"-{option}", value) for option, value in info.arguments)
        arguments = tuple(word for pair in pairs for word in pair if word)
    if not any(sources.values()):
        return None
    named = "".join(texts("dx.source.mainFileName"))
    return EmbeddedCompile(
        "dxc",
        "".join(texts("llvm.ident")[:1]),
        named if named in sources else next(iter(sources)),
        sources,
        arguments,
        tuple(filter(None, texts("dx.source.defines"))),
        entry="".join(texts("dx.entryPoints")[1:2]),
    )


def _of_spirv(module: SpirvModule, budget: Budget) -> EmbeddedCompile | None:
    sources = {name: text for name, text in _spirv_sources(module, budget) if text}
    if not sources:
        return None
    main_file = next(iter(sources))
    notes = [
        text
        for each in module.instructions
        if each.record == "OpModuleProcessed"
        for text in each.strings
    ]
    if comments := _OPTION_COMMENTS.match(sources[main_file]):
        notes += [line.split(" ", 2)[2] for line in decoded(comments[1]).split("\n")[:-1]]
        sources[main_file] = sources[main_file][comments.end() :]
    tool, version = divmod(module.header.generator, 1 << 16)
    compiler = _GENERATORS.get(tool, "")
    producer = f"{compiler or f'tool {tool}'}, generator version {version}"
    # DebugEntryPoint gives the function, its unit, the compiler's signature and its arguments.
    described = next(
        (each for each in module.instructions if each.record == "DebugEntryPoint"), None
    )
    if described and len(described.refs) == 6 and compiler == "dxc":
        commit, options = (decoded(_string(module, id_)) for id_ in described.refs[4:])
        notes += [_DXC_COMMIT + commit, _DXC_OPTIONS + options]
    if compiler == "dxc":
        producer += "".join(f", commit {commit}" for commit in _after(_DXC_COMMIT, notes)[:1])
        notes = "".join(_after(_DXC_OPTIONS, notes)[:1]).split()
    entry = next((each for each in module.instructions if each.record == "OpEntryPoint"), None)
    return EmbeddedCompile(
        compiler,
        producer,
        main_file,
        sources,
        tuple(notes),
        entry="".join(entry.strings) if entry else "",
        stage=next((name for n, name in _STAGES.items() if entry and entry.shape[1:2] == (n,)), ""),
        spirv=True,
    )


def _spirv_sources(module: SpirvModule, budget: Budget) -> Iterator[tuple[str, bytes]]:
    """Each file's name and text, which may be spread over several instructions."""
    files: list[tuple[bytes, list[bytes]]] = []
    seen: set[int] = set()

    def once(ids: tuple[int, ...]) -> list[bytes]:
        """The texts with these ids, but for any given before: many can name one long text."""
        fresh = [_string(module, id_) for id_ in ids if id_ not in seen]
        seen.update(ids)
        return fresh

    for each in module.instructions:
        # An extended instruction's first two ids are its type and its set.
        if each.record == "OpSource" and each.refs:
            files.append((_string(module, each.refs[0]), _literals(each)))
        elif each.record == "DebugSource" and len(each.refs) > 2:
            files.append((_string(module, each.refs[2]), once(each.refs[3:4])))
        elif each.record in ("OpSourceContinued", "DebugSourceContinued") and files:
            files[-1][1].extend(_literals(each) or once(each.refs[2:3]))
    for name, pieces in files:
        if any(pieces):
            budget.count_unpacked(len(name))  # Any number of files can share one long name.
            yield decoded(name), b"".join(pieces)


def _literals(instruction: SpirvInstruction) -> list[bytes]:
    return [value for value in instruction.shape if isinstance(value, bytes)]


def _string(module: SpirvModule, id_: int) -> bytes:
    defined = module.definition(id_)
    return b"".join(_literals(defined)) if defined else b""


def _after(prefix: str, notes: list[str]) -> list[str]:
    return [note.removeprefix(prefix).strip() for note in notes if note.startswith(prefix)]
