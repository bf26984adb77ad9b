"""The DirectX Shader Compiler: its executable, or its library behind `dxc_driver.py`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from bitcode.comparison import Comparison, Impact
from workers.compilers import dxc_driver
from workers.compilers.arguments import Argument, Use, uses, values
from workers.compilers.family import (
    DeclaredOutput,
    EmbeddedArguments,
    Family,
    Releases,
    SharedLibrary,
    WindowsLibrary,
    output_argument,
)
from workers.model.roles import Role

if TYPE_CHECKING:
    from bitcode.embedded_source import EmbeddedCompile

_PROFILES = {"vert": "vs", "tesc": "hs", "tese": "ds", "geom": "gs", "frag": "ps", "comp": "cs"}
_PROFILES |= {"task": "as", "mesh": "ms"}
_USES = uses(
    search="-I",
    read="-setrootsignature -verifyrootsignature -setprivate -import-binding-table",
    output="-Fo -Fd -Fh -Fc -Fi -Fre -Frs -Fsh",
    aside="-M -MD -MF -Fe",
)
_RELEASES = {
    "1.8.2502": (
        "linux_dxc_2025_02_20.x86_64.tar.gz",
        "e0580d90dbf6053a783ddd8d5153285f0606e5deaad17a7a6452f03acdf88c71",
    ),
    "1.9.2602": (
        "linux_dxc_2026_02_20.x86_64.tar.gz",
        "a1d3e3b5e1c5685b3eb27d5e8890e41d87df45def05112a2d6f1a63a931f7d60",
    ),
    "1.9.2607": (
        "linux_dxc_2026_07_29.x86_x64.tar.gz",
        "55665c87824051ed4774ff3280a79ccbbb7d39243b9736ca5e98222134112d54",
    ),
    "1.9.2609": (
        "linux_dxc_2026_09_28.x86_x64.tar.gz",
        "96faadc7f5c282d2ffda49804beb4c3ee38127bc252b723234e3c5cdf7aa39a1",
    ),
    "1.10.2605.37": (
        "linux_dxc_2026_08_11.x86_64.tar.gz",
        "dea02d61c0548a6163a5fb45daa9263faeb5334e35d25a30b0293a32d089ceae",
    ),
}
_HOME = "https://github.com/microsoft/DirectXShaderCompiler"


class Dxc(Family):
    name = "dxc"
    programs: tuple[str, ...] = ("dxc",)
    pattern = r"dxc([-_.\d].*)?|libdxcompiler.*|dxcompiler\.dll"
    signature: re.Pattern[str] | None = re.compile(r"[-/]T\s*[a-z]+_\d")
    companions: tuple[str, ...] = (
        "libdxcompiler.so",
        "libdxil.so",
        "../lib/libdxcompiler.so",
        "../lib/libdxil.so",
    )
    windows_companions: tuple[str, ...] = ("dxcompiler.dll", "dxil.dll")
    library: SharedLibrary | None = SharedLibrary(
        "libdxcompiler",
        Path(dxc_driver.__file__),
        companions=("libdxil.so",),
        demo=("compushady-lrtu", "compushady/backends/libdxcompiler_x86_64.so"),
        how_called="DXC was called as a library, through `IDxcCompiler3::Compile` on the main "
        "thread.",
        windows=WindowsLibrary(
            "dxcompiler.dll", Path(__file__).with_name("dxc_windows_driver.py"), ("dxil.dll",)
        ),
        ignored_options=("-Cc", "-Ni", "-No", "-Lx"),
    )
    releases: Releases | None = Releases(
        f"{_HOME}/releases/download/v{{version}}/{{file}}", _RELEASES
    )
    records_own_path = False
    roles: Mapping[str, Role] = {
        "-Fd": Role.PDB,
        "-Fh": Role.HEADER,
        "-Fc": Role.LISTING,
        "-Fre": Role.REFLECTION,
        "-Frs": Role.ROOT_SIGNATURE,
        "-Fsh": Role.HASH,
    }
    writes_nothing = (*Family.writes_nothing, "-ast-dump", "-Odump", "-help", "-?")
    writes_default_output = False
    source_suffixes = (
        *dxc_driver.SOURCE_SUFFIXES,
        *(f".{stage}{end}" for stage in "vpcghd" for end in ("s", "sh")),
    )
    variables: tuple[str, ...] = ("DXC_DXIL_DLL_PATH",)
    file_variables = ("DXC_DXIL_DLL_PATH",)
    debug_flags = "-Zi -Qembed_debug"
    telling_options = ("-T", "-E", "-spirv")
    dump_flags: tuple[str, ...] = ("-print-after-all",)
    # It first shows each function after its verifier, and then the rest of the module after a
    # pass that only reads its metadata.
    first_dumps = ("(verify)", "(hlsl-hlensure)")

    def read(self, args: Sequence[str]) -> list[Argument]:
        return [
            Argument(
                option,
                given[-1] if given else "",
                tuple(words),
                _USES.get(option, Use.SETTING) if option else Use.SOURCE,
                complete=len(given) >= dxc_driver.VALUE_COUNTS.get(option, 0),
            )
            for option, given, words in dxc_driver.scan(tuple(args))
        ]

    def respell(self, argument: Argument) -> Argument:
        """Gives `-T ps_6_0` for `/Tps_6_0`. DXC records its arguments, so spelling would show."""
        if not argument.option:
            return argument
        given = argument.words[1:] or ((argument.value,) if argument.value else ())
        return Argument(argument.option, argument.value, (argument.option, *given), argument.use)

    def records_arguments(self, arguments: Sequence[Argument]) -> bool:
        return any(a.option.startswith(("-Zi", "-Zs", "-fspv-debug")) for a in arguments)

    def embedded_arguments(self, shader: "EmbeddedCompile") -> EmbeddedArguments | None:
        arguments = [a for a in self.read(shader.arguments) if a.use not in (Use.SOURCE, Use.ASIDE)]
        given = {argument.option for argument in arguments}
        if "-T" not in given:
            profile = f"{_PROFILES.get(shader.stage, 'lib')}_6_6"
            words = ["-T", profile, "-E", shader.entry, "-spirv", "-Zi"]
            return EmbeddedArguments(words, "its arguments") if shader.spirv else None
        words = [word for argument in arguments for word in argument.words]
        # A program that calls the library may pass macros and the entry point apart.
        defined = {a.value.partition("=")[0] for a in arguments if a.option == "-D"}
        words += (f"-D{each}" for each in shader.defines if each.partition("=")[0] not in defined)
        if shader.entry and "-E" not in given:
            words += ("-E", shader.entry)
        return EmbeddedArguments(words)

    def compiles(self, arguments: Sequence[Argument]) -> bool:
        lists = any(argument.option in ("-M", "-dumpbin") for argument in arguments)
        return super().compiles(arguments) and not lists

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        options = {argument.option for argument in arguments}
        if options & ({"-Fi"} if "-P" in options else {"-Fo", "-Fh"}):
            return []
        sources = [*map(PurePosixPath, values(arguments, Use.SOURCE))]
        code = ".spv" if "-spirv" in options else ".dxil"
        option, suffix = ("-Fi", ".i") if "-P" in options else ("-Fo", code)
        return [output_argument(option, sources[-1].stem + suffix, sources)]

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        preprocesses = any(argument.option == "-P" for argument in arguments)
        declared = super().outputs([a for a in arguments if (a.option == "-Fi") == preprocesses])
        return tuple(o._replace(optional=o.role is Role.ROOT_SIGNATURE) for o in declared)

    def measurements(self, arguments: Sequence[Argument]) -> Iterator[str]:
        traces = (argument.option.partition("-ftime-trace=") for argument in arguments)
        return (path for _, _, path in traces if path)

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-MF", depfile

    def preprocessing_flags(self, output: str) -> tuple[str, ...]:
        return "-P", "-Fi", output

    def listed_files(self, prerequisites: str) -> list[str]:
        """DXC writes one to a line, and escapes nothing."""
        return [line.strip() for line in prerequisites.split(" \\\n")]

    def workarounds(self, words: Sequence[str], comparison: Comparison) -> Iterator[str]:
        shipped = any(f.output.endswith((Role.OBJECT, Role.HEADER)) for f in comparison.findings)
        if shipped and comparison.impact is Impact.DEBUG and "-Qstrip_debug" not in words:
            yield "Until then, -Qstrip_debug with -Fd steadies the shader, but not its PDB."
