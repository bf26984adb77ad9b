"""GCC, whose options clang took over. It is audited once it is registered."""

import shutil
from collections.abc import Callable, Mapping, Sequence

from workers.compilers.arguments import Argument
from workers.compilers.clang import Clang
from workers.compilers.family import RELEASE, SYSTEM, Folders

_HELPERS = ("cc1", "cc1plus", "lto1", "collect2", "lto-wrapper", "as", "ld")


class Gcc(Clang):
    name = "gcc"
    programs = ()
    pattern = rf"([\w.]+-)*(gcc|g\+\+){RELEASE}"
    companions = ()
    variables = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SOURCE_DATE_EPOCH")
    hints: Mapping[str, str] = {}
    dump_flags = ()
    symptoms = ()

    def without_link(self, arguments: Sequence[Argument]) -> None:
        """Never takes the link out of a command, since the sandbox is shown its linker."""

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        """It names a helper by its path, or by its bare name if that is to be found on PATH."""
        named = (ask([f"-print-prog-name={helper}"]).strip() for helper in _HELPERS)
        helpers = filter(None, (shutil.which(name, path="/usr/bin:/bin") for name in named))
        own = ask(["-print-search-dirs"]).partition("\n")[0].removeprefix("install: ").rstrip("/")
        return Folders(super().folders(ask).headers, (*SYSTEM, own), [*helpers])

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-MD", "-MF", depfile
