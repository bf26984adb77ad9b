"""GCC, whose options clang took over."""

import shutil
from collections.abc import Callable, Sequence

from workers.compilers.clang import Clang, searched_folders
from workers.compilers.family import RELEASE, SYSTEM, Folders

_HELPERS = ("cc1", "cc1plus", "lto1", "collect2", "lto-wrapper", "as", "ld")


class Gcc(Clang):
    name = "gcc"
    programs = ()
    pattern = rf"([\w.]+-)*(gcc|g\+\+){RELEASE}"
    companions = ()
    variables = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SOURCE_DATE_EPOCH")
    epoch_since = "gcc 7"
    dump_flags = ()
    symptoms = ()

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        """It names a helper by its path, or by its bare name if that is to be found on PATH."""
        named = (ask([f"-print-prog-name={helper}"]).strip() for helper in _HELPERS)
        helpers = filter(None, (shutil.which(name, path="/usr/bin:/bin") for name in named))
        own = ask(["-print-search-dirs"]).partition("\n")[0].removeprefix("install: ").rstrip("/")
        searched = searched_folders(ask(["-E", "-v", "-x", "c++", "/dev/null"]))
        # Other packages put headers such as omp.h into its own folder, so none of them count.
        return Folders((), (*SYSTEM, own, *searched), [*helpers, f"{own}/specs"])

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        return "-MD", "-MF", depfile
