"""clang when it takes another compiler's options, by its name or by `--driver-mode`."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from workers.compilers.arguments import Argument, Options, Use, uses, values
from workers.compilers.clang import Clang
from workers.compilers.dxc import Dxc
from workers.compilers.family import RELEASE, Family, Folders, output_argument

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
    symptoms = ()

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        return _folders(ask)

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
    dump_flags = Clang.dump_flags
    first_dumps = Clang.first_dumps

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
