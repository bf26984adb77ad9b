"""One compiler that builds may name."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from workers.compilers.family import Family, SharedLibrary
from workers.digests import file_digest
from workers.errors import ToolchainError
from workers.model.results import ToolchainId
from workers.toolchains.identity import Identified, identify
from workers.toolchains.survey import survey, survey_image
from workers.toolchains.windows import PYTHON

# Where the dynamic loader looks up libraries outside its default folders.
_LOADER_CACHE = Path("/etc/ld.so.cache")
_script_digest = cache(file_digest)
_INSTALLED = "/usr/"
_TOO_WIDE = ("/usr/lib", "/usr/lib64", "/usr/local", "/usr/local/lib", "/usr/share")


@dataclass(frozen=True)
class Toolchain:
    name: str
    family: Family
    path: Path
    """What to execute, by this name: `clang++` means more than the file it links to."""
    library: SharedLibrary | None = None
    """Set if `path` is the family's library, which runs behind our driver."""
    image: str | None = None
    """The container image in which `path` is found; None for a compiler on this machine."""
    extras: tuple[Path, ...] = ()
    """More files and folders that its owner says are part of it."""
    is_registered: bool = True
    """False for a program that a local job found. What is installed beside it is only watched."""
    shown: tuple[Path, ...] = ()
    """More files and folders of this machine that a local job's commands are known to read."""

    def identity(self) -> ToolchainId:
        """Worked out once for this object. Raises ToolchainError if the compiler cannot run."""
        found = self._identified
        return ToolchainId(name=self.name, version=found.survey.version, digest=found.digest)

    def check_unchanged(self) -> None:
        """Raises ToolchainError if its files are no longer those that were identified."""
        known = self.__dict__.get("_identified")
        if known and not self.image and replace(self).identity().digest != known.digest:
            raise ToolchainError(
                f"{self.name} was replaced while it was in use, so its runs prove nothing"
            )

    def mounts(self) -> tuple[Path, ...]:
        """The files and folders of this machine that a sandbox must show at the same paths."""
        if self.image:
            return ()
        found = self._identified.survey
        paths = (*found.files, *found.headers, *self.runtime())
        return (*map(Path, paths), *filter(Path.exists, [_LOADER_CACHE]))

    def image_id(self) -> str | None:
        """Gives the very image that its digest stands for, if it is in one."""
        return self._identified.survey.image_id

    def headers(self) -> tuple[str, ...]:
        """Gives the folders whose contents count toward its identity."""
        return self._identified.survey.headers

    def files(self) -> tuple[str, ...]:
        """Gives the executables and libraries whose contents count toward its identity."""
        return self._identified.survey.files

    def file_digests(self) -> dict[str, str]:
        """Gives the SHA-256 of each of those, by the path that has no link in it."""
        return {os.path.realpath(name): d for name, d in self._identified.file_digests.items()}

    def runtime(self) -> tuple[str, ...]:
        """Gives the folders that it is shown, though their contents are no part of its identity."""
        return (*self._identified.survey.runtime, *map(str, self.shown))

    @cached_property
    def installations(self) -> set[Path]:
        """Gives the folders in which it may look for its own files."""
        folders = {self.path.parent, self.path.resolve().parent}
        tops = {folder.parent if folder.name in ("bin", "lib") else folder for folder in folders}
        return tops - {Path("/")}

    def may_run_anything(self) -> bool:
        """Tells whether it is a script or an unknown program, whose reads may vary by run."""
        return self.family.opaque or self._identified.survey.is_script

    def digest_and_location(self) -> tuple[str, str]:
        """Gives its digest, and what else of its installation may decide an output.

        A compiler may act on the name that it is called by, and name its headers in debug info.
        """
        place = str(self.path) if self.family.records_own_path else self.driver_digest()
        return self._identified.digest, place

    def launcher(self) -> list[str]:
        """The words that start it outside a sandbox."""
        python = [PYTHON, "-I", "-S", str(self.driver())] if self.library else []
        return [*python, str(self.path)]

    def driver(self) -> Path:
        """Gives the script that runs a library on this system."""
        assert self.library
        return self.library.windows.driver if sys.platform == "win32" else self.library.driver

    def driver_digest(self) -> str:
        scripts = dict.fromkeys((self.library.driver, self.driver())) if self.library else ()
        return "".join(map(_script_digest, scripts))

    @cached_property
    def _identified(self) -> Identified:
        if self.image:
            return Identified(*survey_image(self.image, self.path, self.family))
        return identify(
            repr((self.path, self.family.name, self.extras, self.is_registered)),
            lambda: survey(
                self.path,
                self.launcher(),
                self.family,
                self.library,
                self.extras,
                is_registered=self.is_registered,
            ),
        )


def system_paths(named: Iterable[str], toolchains: Sequence[Toolchain]) -> list[Path]:
    """Picks those of a command's paths that are installed under /usr, and not shown already.

    A link that leads elsewhere is not followed, since a worker runs other people's commands.
    """
    found = {os.path.normpath(path) for path in named if path.startswith(_INSTALLED)}
    if not found or toolchains[0].image:
        return []
    shown = tuple(f"{path}/" for each in toolchains for path in (*each.headers(), *each.runtime()))
    found = {path for path in found if not f"{path}/".startswith(shown)}
    if wide := sorted(found.intersection(_TOO_WIDE)):
        raise ToolchainError(f"{wide[0]} is too large to show to a build: name a folder inside it")
    return [
        path
        for path in map(Path, sorted(found))
        if all(p.startswith(_INSTALLED) for p in (str(path), os.path.realpath(path)))
        and os.access(path, os.R_OK)
    ]
