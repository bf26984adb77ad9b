"""clang and clang++, with any target's prefix and any release's suffix, in each of its modes."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from workers.compilers.arguments import Argument, CommandError, Options, Quoting, Use, uses, values
from workers.compilers.dxc import Dxc
from workers.compilers.family import RELEASE, SYSTEM, Family, Folders, output_argument
from workers.compilers.llvm_tools import Opt
from workers.model.conditions import Factor

_EITHER = uses(
    search="-I -isystem-after -isystem -iquote -idirafter -isysroot",
    read="-include-pch -include -imacros",
    output="-o",
    aside="-MF -MT -MQ -MJ",
)
_SEPARATE = uses(
    search="--sysroot --include-directory",
    read="--include --config -mlink-builtin-bitcode -mlink-bitcode-file",
    output="--output",
    side_output="--serialize-diagnostics -serialize-diagnostics -split-dwarf-output",
    aside="-dependency-file",
    setting="-D -U -x -l -L -B -F -T -u -z -e -target -arch -mllvm -Xclang -Xlinker --param "
    "-Xassembler -Xpreprocessor -Xanalyzer -Xarch_host -Xarch_device -Xopenmp-target "
    "-Xcuda-ptxas -Xoffload-linker -framework -iframework -iprefix -iwithprefix -rpath "
    "-iwithprefixbefore -resource-dir -working-directory -fdebug-compilation-dir -triple "
    "--std --language --define-macro --undefine-macro",
)
_JOINED = uses(
    setting="-object -objc",
    search="--sysroot= --include-directory=",
    read="--include= --config= -fplugin= -fpass-plugin= -fprofile-use= -fprofile-instr-use= "
    "-fprofile-sample-use= -fprofile-list= -fsanitize-ignorelist= -fmodule-map-file= "
    "-fsanitize-blacklist= -fxray-attr-list= -fprofile-remapping-file=",
    output="--output=",
    side_output="-foptimization-record-file= -fthin-link-bitcode= -fmodule-output=",
    prefix="-ffile-prefix-map= -fdebug-prefix-map= -fmacro-prefix-map= -fcoverage-prefix-map=",
    aside="-Wp,-MD, -Wp,-MMD,",
)
_DEBUG_LEVEL = r"-g(gdb|dwarf-?|lldb|full|mlt|line-tables-only)?\d?"
_SEARCH_LIST = r"(?ms)^#include <...> search starts here:\n(.*?)^End of search"
_GCC = r"(?m)^Selected GCC installation: (/.*)$"
_PREFIX_MAP = (
    'Name sources by relative paths, and add -ffile-prefix-map="$PWD"=. '
    "(in a manifest, where no shell runs: -ffile-prefix-map=/src=.)."
)


class Clang(Family):
    name = "clang"
    programs: tuple[str, ...] = ("clang", "clang++")
    pattern = rf"([\w.]+-)*(amd)?clang(\+\+)?{RELEASE}"
    companions: tuple[str, ...] = ("ld.lld", "llvm-spirv", "clang-offload-bundler")
    options = Options(
        _EITHER | _SEPARATE,
        _JOINED | _EITHER,
        asides=frozenset(("-MD", "-MMD", "-MP", "-MG", "-MV")),
        forwarder="-Xclang",
    )
    writes_nothing = (*Family.writes_nothing, "-fsyntax-only", "-M", "-MM", "-###")
    unnamed_suffixes = (".dwo", ".gcno", ".su", ".opt.yaml")
    source_suffixes = (".c", ".cc", ".cpp", ".cxx", ".cl", ".cu", ".hip", ".m", ".mm", ".i", ".ii")
    variables: tuple[str, ...] = (
        *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH", "SDKROOT"),
        *("SOURCE_DATE_EPOCH", "CCC_OVERRIDE_OPTIONS", "MACOSX_DEPLOYMENT_TARGET"),
    )
    epoch_since = "clang 16"
    """The first release that takes its dates from SOURCE_DATE_EPOCH."""
    debug_flags = "-g"
    dump_flags = tuple(word for flag in Opt.dump_flags for word in ("-mllvm", flag))
    first_dumps = Opt.first_dumps
    module_dump_flags: tuple[str, ...] = ("-mllvm", *Opt.module_dump_flags)
    pass_runner = Opt.pass_runner

    def quoting(self, args: Sequence[str]) -> Quoting:
        return Quoting.WINDOWS if "--rsp-quoting=windows" in args else Quoting.GNU

    def records_arguments(self, arguments: Sequence[Argument]) -> bool:
        return any(argument.option.startswith(("-frecord-", "-grecord-")) for argument in arguments)

    def compiles(self, arguments: Sequence[Argument]) -> bool:
        suffixes = (
            *self.source_suffixes,
            *Opt.source_suffixes,
            ".hlsl",
            ".h",
            ".hh",
            ".hpp",
            ".hxx",
        )
        stops_early = any(argument.option in ("-c", "-S", "-E", "-x") for argument in arguments)
        has_source = any(s.lower().endswith(suffixes) for s in values(arguments, Use.SOURCE))
        return super().compiles(arguments) and (stops_early or has_source)

    def implied_inputs(self, argument: Argument) -> Sequence[str]:
        """A profile has a name of its own if only its folder is given, or nothing is."""
        if argument.option.removesuffix("=") in ("-fprofile-use", "-fprofile-instr-use"):
            return (f"{argument.value or '.'}/default.profdata",)
        return ()

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        ir = "-emit-llvm" in options
        suffixes = {"-E": ".i", "-S": ".ll" if ir else ".s", "-c": ".bc" if ir else ".o"}
        suffix = next((suffix for flag, suffix in suffixes.items() if flag in options), None)
        if suffix and len(sources) > 1:
            raise CommandError(
                f"the command compiles {len(sources)} sources to an output each: "
                "make each a build, or a step, of its own"
            )
        return sources[0].stem + suffix if suffix else "a.out"

    def measurements(self, arguments: Sequence[Argument]) -> Iterator[str]:
        for option, _, value in (argument.words[0].partition("=") for argument in arguments):
            if option in ("-ftime-trace", "-fproc-stat-report") and value:
                yield from (value, f"{value.rstrip('/')}/*.json")
            elif option == "-ftime-trace":
                outputs = map(PurePosixPath, values(arguments, Use.OUTPUT))
                yield from (str(path.parent / f"{path.stem}.json") for path in outputs)
            elif option == "-save-stats":
                yield "*.stats"

    def asks_for_debug_info(self, words: Sequence[str]) -> bool:
        levels = [word for word in words if word[:2] == "-g" and re.fullmatch(_DEBUG_LEVEL, word)]
        return bool(levels) and not levels[-1].endswith("0") and "-E" not in words

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        """It finds the C++ library by way of a folder of GCC's, and ignore lists in `share`."""
        said = ask(["-E", "-v", "-x", "c++", "/dev/null"])
        resources = re.findall(r' -resource-dir "?(/(?:(?<="/)[^"]+|\S+))', said)
        own = [f"{folder}/{name}" for folder in resources for name in ("include", "share")]
        places = re.findall(r"(?m)^(?:InstalledDir|\w+ configuration file directory): (/.*)$", said)
        configs, named = _configuration(places)
        others = [*searched_folders(said), *re.findall(_GCC, said), *resources, *places[1:], *named]
        return Folders(own, [*SYSTEM, *map(os.path.normpath, others)], configs)

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-M", "-MF", depfile, "-o", "/dev/null", "-w", "-Qunused-arguments"

    def preprocessing_flags(self, output: str) -> tuple[str, ...]:
        return "-E", "-w", "-o", output

    def remedy(self, factor: Factor, words: Sequence[str], env: Mapping[str, str]) -> str | None:
        if factor is Factor.PATH:
            return " ".join(_path_remedies(words))
        if factor is Factor.TIME and "SOURCE_DATE_EPOCH" in env:
            return (
                "The compiler ignores the SOURCE_DATE_EPOCH that is set, as releases before "
                f"{self.epoch_since} do: remove __DATE__, __TIME__ and __TIMESTAMP__."
            )
        if factor is Factor.TIME:
            finder = "" if "-Wdate-time" in words else ", which -Wdate-time finds"
            return (
                f"Set SOURCE_DATE_EPOCH ({self.epoch_since} and later), or remove __DATE__, "
                f"__TIME__ and __TIMESTAMP__{finder}."
            )
        return None


def searched_folders(said: str) -> list[str]:
    """Reads the folders in which a compiler looks for system headers from what `-v` prints."""
    lines = map(str.strip, "".join(re.findall(_SEARCH_LIST, said)).splitlines())
    return [os.path.normpath(line) for line in lines if line.startswith("/")]


def _configuration(folders: Sequence[str]) -> tuple[list[str], list[str]]:
    """Finds the `.cfg` files in these folders with all that they include, and what they name.

    Which of them clang loads depends on each command's target and mode, so all are taken.
    """
    files = [str(file) for folder in folders for file in sorted(Path(folder).glob("*.cfg"))]
    named: list[str] = []
    for file in filter(os.path.isfile, files):
        folder = str(Path(file).parent)
        text = re.sub(r"(?m)^\s*#.*", "", Path(file).read_text("utf-8", "replace"))
        for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text):
            word = re.sub("[\"']", "", word).replace("<CFGDIR>", folder)
            if word.startswith(("@", "--config=")):
                name = word.removeprefix("@").removeprefix("--config=")
                included = os.path.normpath(Path(folder, name))
                files += [included] * (included not in files)
            elif path := re.fullmatch(r"(?:-[\w-]+[=,]?)?(/[^/]+/.+)", word):
                named.append(path[1])
    return files, named


def _path_remedies(words: Sequence[str]) -> Iterator[str]:
    def has(*starts: str) -> bool:
        return any(word.startswith(starts) for word in words)

    offloads = {"hip", "cuda", "-xhip", "-xcuda"} & {*words} or any(
        word.endswith((".hip", ".cu")) for word in words
    )
    if not has("-ffile-prefix-map="):
        yield _PREFIX_MAP
    else:
        yield "The path still leaks where the command's prefix map does not reach."
    if offloads and not has("-cuid=", "-fuse-cuid=none"):
        yield "The unit's id is a hash of the source's path: give each source its own -cuid=NAME."
    if has("-frecord-command-line", "-grecord-command-line", "-frecord-gcc-switches"):
        yield "The output records the command line, with its paths: stop recording it."


_CL_EITHER = {
    prefix + name: use
    for prefix in "/-"
    for name, use in uses(search="I imsvc external:I", read="FI", setting="D U").items()
}


def _folders(ask: Callable[[Sequence[str]], str]) -> Folders:
    return Clang().folders(lambda args: ask(["--driver-mode=gcc", *args]))


class ClangDxc(Dxc):
    name = "clang-dxc"
    programs = ()
    pattern = rf"clang-dxc{RELEASE}"
    mode = "--driver-mode=dxc"
    signature = library = releases = None
    companions = Clang.companions
    records_own_path = True
    dump_flags = ()

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        return _folders(ask)

    def quoting(self, args: Sequence[str]) -> Quoting:
        return Clang().quoting(args)

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return ()


class ClangCl(Family):
    name = "clang-cl"
    pattern = rf"clang-cl{RELEASE}"
    mode = "--driver-mode=cl"
    options = Options(
        _CL_EITHER | uses(output="-o /o", setting="-Xclang -mllvm"),
        uses(output="/Fo: -Fo: /Fo -Fo") | _CL_EITHER,
    )
    variables = ("CL", "_CL_", "INCLUDE", "SOURCE_DATE_EPOCH")
    debug_flags = "/Z7"
    dump_flags = Clang.dump_flags
    first_dumps = Clang.first_dumps

    def quoting(self, args: Sequence[str]) -> Quoting:
        return Quoting.GNU if "--rsp-quoting=posix" in args else Quoting.WINDOWS

    def read(self, args: Sequence[str]) -> list[Argument]:
        """Tells an option such as `/O2` from a path, which has a folder or a source's suffix."""
        arguments = super().read(args)
        for at, (word, use) in enumerate((a.value, a.use) for a in arguments):
            is_path = "/" in word[1:] or word.lower().endswith(Clang.source_suffixes)
            if use is Use.SOURCE and word.startswith("/") and not is_path:
                arguments[at] = Argument(word, "", (word,), Use.SETTING)
        return arguments

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        sources = [*map(PurePosixPath, values(arguments, Use.SOURCE))]
        if values(arguments, Use.OUTPUT):
            return []
        return [output_argument("-o", f"{sources[0].stem}.obj", sources)]

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        return _folders(ask)
