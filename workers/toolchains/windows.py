"""Finds compilers on Windows, and the DLLs that are part of each."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from workers.compilers.families import FAMILIES

PYTHON: str = getattr(sys, "_base_executable", sys.executable)
"""The interpreter itself. That of a virtual environment only starts it, as a second process."""

_PROGRAMS = {name.lower(): name for family in FAMILIES.values() for name in family.programs}
_MAX_NAME_LENGTH = 128


def bare_environment() -> dict[str, str]:
    """Gives the variables without which programs do not start. None is the user's own."""
    windows = os.environ.get("SYSTEMROOT", "C:\\Windows")
    return {
        "SYSTEMROOT": windows,
        "SYSTEMDRIVE": windows[:2],
        "WINDIR": windows,
        "COMSPEC": f"{windows}\\System32\\cmd.exe",
        "PATH": f"{windows}\\System32;{windows}",
        "PATHEXT": ".COM;.EXE;.BAT;.CMD",
    }


def discover() -> dict[str, Path]:
    """Takes the first of each name. A family's DLL stands in where it has no executable."""
    dlls = {f.library.windows.file: f.name for f in FAMILIES.values() if f.library}
    programs, libraries = dict[str, Path](), dict[str, Path]()
    for path in _files_in(_folders()):
        name = path.name.lower()
        if name in dlls:
            libraries.setdefault(dlls[name], path)
        elif (found := re.fullmatch(r"(.+?)(-[\d.]+)?\.exe", name)) and found[1] in _PROGRAMS:
            # A command's `X.exe` is read as the name `x`, and its `X` as `X`.
            for stem in (found[1], _PROGRAMS[found[1]]):
                programs.setdefault(stem + (found[2] or ""), path)
    return libraries | programs


def _folders() -> Iterator[Path]:
    """Yields those of PATH, of the Vulkan SDK, and of each Windows SDK from the newest."""
    yield from (Path(folder.strip('"')) for folder in os.get_exec_path())
    if vulkan := os.environ.get("VULKAN_SDK"):
        yield Path(vulkan, "Bin")
    programs = os.environ.get("PROGRAMFILES(X86)", "C:\\Program Files (x86)")
    kit = Path(os.environ.get("WINDOWSSDKDIR") or f"{programs}/Windows Kits/10")
    machine = "arm64" if "(ARM64)" in sys.version else "x64"
    releases = kit.glob(f"bin/*/{machine}")
    yield from sorted(releases, key=_release, reverse=True)


def _release(folder: Path) -> list[int]:
    return [*map(int, re.findall(r"\d+", folder.parent.name))]


def _files_in(folders: Iterable[Path]) -> Iterator[Path]:
    # A relative entry would let the audited project supply the compiler.
    for folder in filter(Path.is_absolute, dict.fromkeys(folders)):
        with suppress(OSError), os.scandir(folder) as entries:
            yield from (Path(entry) for entry in entries if entry.is_file())


def with_dlls(binaries: Iterable[Path]) -> list[Path]:
    """Adds the DLLs beside them that they name, whether as imports or to load them later."""
    found = list(dict.fromkeys(binaries))
    for binary in found:
        data = binary.read_bytes().lower()
        beside = [dll for dll in sorted(binary.parent.glob("*.dll")) if dll not in found]
        for encoding in ("utf-8", "utf-16-le"):
            ends = re.finditer(re.escape(".dll".encode(encoding)), data)
            names = b"\0".join(data[max(e.start() - _MAX_NAME_LENGTH, 0) : e.end()] for e in ends)
            named = (dll for dll in beside if dll.name.lower().encode(encoding) in names)
            found += [dll for dll in named if dll not in found]
    return found
