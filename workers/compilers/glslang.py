"""The compilers for GLSL: Khronos's `glslangValidator` or `glslang`, and shaderc's `glslc`."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from workers.compilers.arguments import Argument, CommandError, Options, Use, uses, values
from workers.compilers.family import DeclaredOutput, EmbeddedArguments, Family
from workers.model.roles import Role

if TYPE_CHECKING:
    from bitcode.embedded_source import EmbeddedCompile

STAGES = (
    *(".vert", ".tesc", ".tese", ".geom", ".frag", ".comp", ".mesh", ".task"),
    *(".rgen", ".rint", ".rahit", ".rchit", ".rmiss", ".rcall"),
)
_MAKES_SPIRV = ("-V", "-G", "-H", "--client", "--target-env")
# What a module says that was done to it, where glslang has an option of the same name.
_PROCESSES = re.compile(
    r"(client|target-env|entry-point|source-entrypoint|shift-\w+-binding|resource-set-binding"
    r"|auto-map-\w+|flatten-uniform-arrays|no-storage-format|hlsl-(offsets|iomap)|keep-uncalled"
    r"|invert-y)( [\w. ]+)?"
)
_GLSLC_OPTIONS = {
    "auto-map-bindings": "-fauto-bind-uniforms",
    "auto-map-locations": "-fauto-map-locations",
    "hlsl-offsets": "-fhlsl-offsets",
    "hlsl-iomap": "-fhlsl-iomap",
    "invert-y": "-finvert-y",
}


class Glslang(Family):
    name = "glslang"
    programs = ("glslangValidator", "glslang")
    records_own_path = False
    options = Options(
        uses(
            output="-o",
            aside="--depfile",
            setting="-S -e --entry-point --sep --source-entrypoint --vn --variable-name --client "
            "--target-env --glsl-version --uniform-base --define-macro --D --undef-macro --U "
            "--preamble-text --P",
        ),
        uses(search="-I"),
        variadic=r"--(shift-\w+-bindings?|s(i|s|b|t|uav|u|c)b|resource-set-bindings?|rsb"
        r"|set-[\w-]+|sbs|sacb|sdub)",
    )
    writes_nothing = (*Family.writes_nothing, "-E", "-h", "-v", "-c", "--stdin")
    source_suffixes = (*STAGES, ".glsl", ".hlsl")
    debug_flags = "-g"
    telling_options = ("-S", "-e")

    def embedded_arguments(self, shader: "EmbeddedCompile") -> EmbeddedArguments:
        words = [*["-D"] * _is_hlsl(shader), "-g", "-S", shader.stage]
        for process in dict.fromkeys(shader.arguments):
            name, _, value = process.partition(" ")
            if name in ("define-macro", "undef-macro"):
                words.append(f"-{name[0].upper()}{value}")
            elif _PROCESSES.fullmatch(process) and process != "entry-point main":
                words += (f"--{name}", *value.split())
        return EmbeddedArguments(words if "--client" in words else ["-V", *words])

    def is_other_release(self, producer: str, version: str) -> bool:
        """A module holds only the generator's number, which `--version` puts before a colon."""
        ours = re.search(r"Version: (\d+):", version)
        return bool(ours and not producer.endswith(f" {ours[1]}"))

    def compiles(self, arguments: Sequence[Argument]) -> bool:
        return super().compiles(arguments) and _makes_spirv(arguments)

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        """Nothing is added: with `-o`, the stages of one command would overwrite each other."""
        if not _makes_spirv(arguments):
            raise CommandError("without -V or -G, glslang only checks the source: add one")
        return []

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        """Without `-o` it writes STAGE.spv. A C array is a header, as from `dxc -Fh`."""
        options = {argument.option: argument.value for argument in arguments}
        role = Role.HEADER if options.keys() & {"--vn", "--variable-name", "-x"} else Role.OBJECT
        if "-o" in options:
            return (DeclaredOutput(role, options["-o"]),)
        suffixes = (s for name in values(arguments, Use.SOURCE) for s in _last_suffixes(name))
        stage = options.get("-S") or next((s[1:] for s in suffixes if s in STAGES), "unknown")
        return (DeclaredOutput(role, f"{stage}.spv"),)

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "--depfile", depfile


def _is_hlsl(shader: "EmbeddedCompile") -> bool:
    has_version = re.search(rb"#[ \t]*version", shader.sources[shader.main_file])
    return "hlsl-offsets" in shader.arguments and not has_version


def _makes_spirv(arguments: Sequence[Argument]) -> bool:
    return any(argument.option.startswith(_MAKES_SPIRV) for argument in arguments)


def _last_suffixes(name: str) -> list[str]:
    """The stage may stand before the language, as in `sky.frag.glsl`."""
    return PurePosixPath(name).suffixes[:-3:-1]


_EITHER = uses(search="-I", output="-o", aside="-MF -MT")


class Glslc(Family):
    name = "glslc"
    programs = ("glslc",)
    records_own_path = False
    options = Options(
        _EITHER | uses(read="-flimit-file", setting="-x"),
        uses(setting="-fshader-stage= -fentry-point= -mfmt=") | _EITHER,
        asides=frozenset(("-MD",)),
        variadic=r"-f(\w+-binding-base|resource-set-binding)",
    )
    writes_nothing = (*Family.writes_nothing, "-M", "-MM", "-h", "--show-limits")
    source_suffixes = (*Glslang.source_suffixes, ".spvasm")
    debug_flags = "-g"
    telling_options = ("-fshader-stage=", "-fentry-point=")

    def embedded_arguments(self, shader: "EmbeddedCompile") -> EmbeddedArguments:
        language = "hlsl" if _is_hlsl(shader) else "glsl"
        words = ["-c", "-g", "-x", language, f"-fshader-stage={shader.stage}"]
        for name, _, value in (each.partition(" ") for each in dict.fromkeys(shader.arguments)):
            if name == "target-env" and value.startswith("spirv"):
                words.append(f"--target-spv={value.replace('spirv', 'spv')}")
            elif name == "target-env":
                words.append(f"--target-env={value}")
            elif name == "entry-point" and language == "hlsl":
                words.append(f"-fentry-point={value}")
            elif name in _GLSLC_OPTIONS:
                words.append(_GLSLC_OPTIONS[name])
            elif shift := re.fullmatch(r"shift-(\w+)-binding", name):
                words += (f"-f{shift[1].lower()}-binding-base", *value.split()[:1])
        # It sets the SPIR-V version that goes with the environment, unless a later option does.
        words.sort(key=lambda word: word.startswith("--target-spv"))
        return EmbeddedArguments(words, "its macros or its level of optimisation")

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        """It refuses `-o` for several sources, and then names each output itself."""
        several = len(values(arguments, Use.SOURCE)) > 1
        return [] if several else super().missing_output(arguments)

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        source = sources[0]
        # It keeps only the suffixes of the six stages that OpenGL has.
        name = source.name if source.suffix in STAGES[:6] else source.stem
        suffixes = {"-E": ".i", "-S": ".spvasm", "-c": ".spv"}
        return next((name + end for flag, end in suffixes.items() if flag in options), "a.spv")

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        options = {argument.option: argument.value for argument in arguments}
        sources = [*map(PurePosixPath, values(arguments, Use.SOURCE))]
        role = Role.OBJECT if options.get("-mfmt=", "bin") == "bin" else Role.HEADER
        if options.get("-o"):
            return (DeclaredOutput(role, options["-o"]),)
        names = dict.fromkeys(self.default_output([source], {*options}) for source in sources)
        return tuple(map(DeclaredOutput, [role, *[Role.OTHER] * len(names)], names))

    def preprocessing_flags(self, output: str) -> tuple[str, ...]:
        return "-E", "-o", output

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-MD", "-MF", depfile
