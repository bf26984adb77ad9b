"""`slangc`, the compiler of the Slang language."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from workers.compilers.arguments import Argument, Options, Use, uses, values
from workers.compilers.family import DeclaredOutput, EmbeddedArguments, Family
from workers.model.roles import Role

if TYPE_CHECKING:
    from bitcode.embedded_source import EmbeddedCompile

_EITHER = uses(search="-I", setting="-D")
_IMPORT = re.compile(
    rb"(?:import|__include|implementing)\s+"
    rb'(?:"([^"\n\0]{1,1024})"|([\w.]{1,1024}))\s*;'
)
_HEADERS = (".h", ".hpp", ".c", ".cpp")


class Slangc(Family):
    name = "slangc"
    programs = ("slangc",)
    signature = re.compile(r"\.slang\b")
    version_flags = ("-v",)
    # It loads its optimiser, its GLSL module and other compilers only when it needs them.
    companions = tuple(
        f"{folder}lib{name}.so*"
        for folder in ("", "../lib/")
        for name in ("slang*", "dxcompiler", "dxil")
    )
    windows_companions = ("slang*.dll", "dxcompiler.dll", "dxil.dll")
    records_own_path = False
    options = Options(
        _EITHER
        | uses(
            output="-o",
            side_output="-reflection-json -separate-debug-info-output -coverage-manifest-output",
            read="-r -load-core-module",
            aside="-depfile",
            setting="-entry -specialize -lang -module-name -profile -stage -target -std "
            "-warnings-as-errors -warnings-disable -source-embed-style -source-embed-name "
            "-source-embed-language -conformance -capability -fp-mode -floating-point-mode "
            "-denorm-mode-fp16 -denorm-mode-fp32 -denorm-mode-fp64 -line-directive-mode "
            "-bindless-space-index -spirv-resource-heap-stride -spirv-sampler-heap-stride "
            "-llvm-target-triple -llvm-cpu -llvm-features -pass-through -file-system "
            "-dump-intermediate-prefix -dump-ir-before -dump-ir-after -diagnostic-color",
        ),
        _EITHER,
        variadic=r"-(fvk-\w-shift|fvk-bind-globals|default-downstream-compiler|trace-coverage-.+)",
    )
    writes_nothing = (*Family.writes_nothing, "-h", "-v", "-version", "-no-codegen", "-E")
    source_suffixes = (".slang", ".slang-module")
    telling_options = ("-target", "-stage", "-entry")
    variables = ("SLANG_*",)
    debug_flags = "-g"
    dump_flags = ("-dump-ir",)
    dump_heading = rb"(?m)^### (?:AFTER )?([^\n]{1,400}):$"
    first_dumps = ("LOWER-TO-IR",)

    def imports(self, path: str, source: bytes) -> Sequence[str]:
        """`import a.b_c;` means `a/b_c.slang` or `a/b-c.slang`, or a module compiled from it."""
        if not path.lower().endswith((".slang", ".slangh", ".hlsl", ".hlsli")):
            return ()
        names = []
        for quoted, dotted in _IMPORT.findall(source):
            name = quoted.decode(errors="replace") or dotted.decode().replace(".", "/")
            stem = name.removesuffix(".slang")
            spellings = dict.fromkeys((stem, stem.replace("_", "-")))
            names += [name, *(s + end for s in spellings for end in self.source_suffixes)]
        return names

    def embedded_arguments(self, shader: "EmbeddedCompile") -> EmbeddedArguments:
        return EmbeddedArguments(["-target", "spirv", "-g"], "its arguments")

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        return f"{sources[0].stem}.out"

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        """Each target and entry point may have an `-o` of its own. A C array gets `.h` added."""
        options = {argument.option: argument.value for argument in arguments}
        embeds = options.get("-source-embed-style", "none") != "none"
        paths = [
            f"{path}.h" if embeds and not path.endswith(_HEADERS) else path
            for path in dict.fromkeys(values(arguments, Use.OUTPUT))
        ]
        roles = [Role.HEADER if embeds else Role.OBJECT, *[Role.OTHER] * (len(paths) - 1)]
        sides = (output for output in super().outputs(arguments) if output.optional)
        return (*map(DeclaredOutput, roles, paths), *sides)

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-depfile", depfile
