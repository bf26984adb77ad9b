"""`glslc`, shaderc's compiler for GLSL and HLSL, which takes its options much as clang does."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from workers.compilers.arguments import Argument, Options, Use, uses, values
from workers.compilers.family import DeclaredOutput, Family
from workers.compilers.glslang import STAGES, Glslang
from workers.model.roles import Role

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
    telling_options = ("-fshader-stage=", "-fentry-point=")

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        """It refuses `-o` for several sources, and then names each output itself."""
        several = len(values(arguments, Use.SOURCE)) > 1
        return [] if several else super().missing_output(arguments)

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        source = sources[0]
        name = source.name if source.suffix in STAGES else source.stem
        suffixes = {"-E": ".i", "-S": ".spvasm", "-c": ".spv"}
        return next((name + end for flag, end in suffixes.items() if flag in options), "a.spv")

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        options = {argument.option: argument.value for argument in arguments}
        sources = [*map(PurePosixPath, values(arguments, Use.SOURCE))]
        role = Role.OBJECT if options.get("-mfmt=", "bin") == "bin" else Role.HEADER
        return (
            DeclaredOutput(role, options.get("-o") or self.default_output(sources, {*options})),
        )

    def preprocessing_flags(self, output: str) -> tuple[str, ...]:
        return "-E", "-o", output

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-MD", "-MF", depfile
