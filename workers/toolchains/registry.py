"""Finds the toolchains of this machine, and keeps those that its owner has added."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from workers.compilers.families import CACHES, FAMILIES, installed_family, toolchain_name
from workers.compilers.family import Family
from workers.errors import ToolchainError
from workers.errors import UnknownToolchainError as UnknownToolchainError
from workers.settings import load_settings
from workers.toolchains import windows
from workers.toolchains.toolchain import Toolchain

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")
_PROGRAMS = [program for family in FAMILIES.values() for program in family.programs]
_PROGRAM = re.compile(rf"({'|'.join(map(re.escape, _PROGRAMS))})(?:-(\d+(?:\.\d+)*))?")
_ON_WINDOWS = os.name == "nt"
_LIBRARY = re.compile(r"(?i).*\.dll" if _ON_WINDOWS else r".*\.so(\.\d+)*")


def _family_name(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"{name!r} is none of {', '.join(FAMILIES)}")
    return name


class _Added(BaseModel):
    path: Path
    family: Annotated[str, AfterValidator(_family_name)]
    image: str | None = None
    extras: tuple[Path, ...] = ()


def toolchains_folder() -> Path:
    """Holds NAME.json for each added toolchain."""
    return load_settings().home / "toolchains"


def installed_folder() -> Path:
    return toolchains_folder() / "installed"


def load_toolchains() -> Mapping[str, Toolchain]:
    """Finds all, by name. Added ones come first, then PATH, the Vulkan SDK and the demo's."""
    paths = windows.discover() if _ON_WINDOWS else _discovered()
    found = {name: _on_host(name, path, installed_family(name)) for name, path in paths.items()}
    found |= {name: _toolchain(name, added) for name, added in _added().items()}
    return dict(sorted(found.items()))


def from_path(name: str, path: Path | str, family: Family | None = None) -> Toolchain:
    """Gives the compiler at `path`: an executable, a library, or a folder with one in `bin`."""
    path = _in_folder(Path(path).expanduser().absolute())
    if not path.is_file():
        raise ToolchainError(f"there is no compiler at {path}")
    if (path.suffix.lower() in (".exe", ".dll")) != _ON_WINDOWS:
        raise ToolchainError(
            f"{path} is neither an .exe nor a .dll: name the compiler itself"
            if _ON_WINDOWS
            else f"{path} is for Windows, and builds run on Linux here: use a Linux build"
        )
    if toolchain_name(path.resolve().name) in CACHES:
        raise ToolchainError(f"{path} is {path.resolve().name}: name the compiler behind it")
    toolchain = _on_host(name, path, family)
    if not toolchain.library and not os.access(path, os.X_OK):
        raise ToolchainError(f"{path} is not executable: run `chmod +x` on it")
    return toolchain


def on_path(name: str) -> Path | None:
    """Finds a program as a shell would, but passes over compiler caches and relative folders."""
    folders = filter(os.path.isabs, os.get_exec_path())
    found = filter(None, (shutil.which(name, path=folder) for folder in folders))
    return next((Path(path) for path in found if Path(path).resolve().name not in CACHES), None)


def add(
    name: str,
    path: Path | str,
    *,
    family: Family | None = None,
    image: str | None = None,
    extras: Sequence[Path] = (),
) -> Toolchain:
    """Registers a compiler, in place of any of that name, once it has proved that it runs."""
    check_name(name)
    if image and not Path(path).is_absolute():
        raise ToolchainError(f"give the absolute path of the compiler inside {image}")
    if image and _LIBRARY.fullmatch(Path(path).name):
        raise ToolchainError(f"in an image, name the executable rather than {path}")
    family = family or (
        installed_family(Path(path).name, name) if image else from_path(name, path).family
    )
    path, extras = Path(path).expanduser().absolute(), [e.expanduser().absolute() for e in extras]
    if missing := [extra for extra in extras if image or not extra.exists()]:
        raise ToolchainError(f"{missing[0]} is not beside a compiler on this machine")
    if not image:
        from_path(name, path, family)
    added = _Added(path=path, family=family.name, image=image, extras=tuple(extras))
    toolchain = _toolchain(name, added)
    toolchain.identity()
    toolchains_folder().mkdir(parents=True, exist_ok=True)
    draft = toolchains_folder() / f"{name}.{os.getpid()}.draft"
    draft.write_text(added.model_dump_json(), "utf-8")
    draft.replace(toolchains_folder() / f"{name}.json")
    return toolchain


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ToolchainError(f"{name!r} cannot be a name: use up to 64 letters, digits and ._+-")


def remove(name: str) -> None:
    """Forgets an added toolchain. Its files are deleted only if we installed them."""
    added = _added()
    if name not in added:
        names = ", ".join(sorted(added)) or "none"
        raise ToolchainError(f"no toolchain named {name!r} was added; added: {names}")
    path = added.pop(name).path
    (toolchains_folder() / f"{name}.json").unlink()
    in_use = any(other.path.is_relative_to(path) for other in added.values())
    if path.parent == installed_folder() and not in_use:
        shutil.rmtree(path, ignore_errors=True)


def _added() -> dict[str, _Added]:
    added = {}
    for file in toolchains_folder().glob("*.json"):
        try:
            added[file.stem] = _Added.model_validate_json(file.read_bytes())
        except ValueError:
            raise ToolchainError(f"{file} is damaged: delete it, and add it again") from None
    return added


def _toolchain(name: str, added: _Added) -> Toolchain:
    if added.image:
        return Toolchain(name, FAMILIES[added.family], added.path, image=added.image)
    toolchain = _on_host(name, _in_folder(added.path), FAMILIES[added.family])
    return replace(toolchain, extras=added.extras)


def _in_folder(path: Path) -> Path:
    places = [path / "bin" / program for program in _PROGRAMS]
    if _ON_WINDOWS:  # There, a program is named without its suffix.
        places = [Path(f"{place}.exe") for place in (path, *places)]
    return next(filter(Path.is_file, places), path)


def _on_host(name: str, path: Path, family: Family | None) -> Toolchain:
    real = path.resolve()
    if _LIBRARY.fullmatch(path.name):
        family = next(each for each in (family, *FAMILIES.values()) if each and each.library)
        return Toolchain(name, family, real, family.library)
    family = family or installed_family(path.name, name, real.name)
    if family.opaque:  # It may act on the very path by which it is called, as Python does.
        return Toolchain(name, family, Path(os.path.normpath(path)))
    path = family.executable(path)
    return Toolchain(name, family, _by_its_name(path, path.resolve()))


def _by_its_name(path: Path, real: Path) -> Path:
    """A path in the executable's own folder, where it finds its libraries and headers.

    The last link into that folder keeps its name, by which clang, clang++ and the tools of a
    multi-call binary tell what they are.
    """
    for _ in range(40):
        if not path.is_symlink() or path.parent.resolve() == real.parent:
            break
        target = path.parent.resolve() / path.readlink()
        if "++" in path.name and "++" not in target.name:
            sibling = real.with_name(path.name.partition("++")[0].rpartition("-")[2] + "++")
            return sibling if sibling.resolve() == real else path
        path = target
    return real.with_name(path.name)


def _discovered() -> dict[str, Path]:
    folders = os.get_exec_path()
    if sdk := os.environ.get("VULKAN_SDK"):
        folders.append(f"{sdk}/bin")
    found: dict[str, Path] = {}
    releases: list[tuple[list[int], str, Path]] = []
    for path, match in _programs(folders):
        if found.setdefault(path.name, path) is path and match[2]:
            releases.append(([*map(int, match[2].split("."))], match[1], path))
    for _, plain, path in sorted(releases, reverse=True):
        found.setdefault(plain, path)
    return _demo_libraries() | found


def _programs(folders: list[str]) -> Iterator[tuple[Path, re.Match[str]]]:
    # A relative entry would let the audited project supply the compiler.
    for folder in filter(os.path.isabs, dict.fromkeys(folders)):
        names = os.listdir(folder) if os.access(f"{folder}/.", os.R_OK) else []  # noqa: PTH208
        for match in filter(None, map(_PROGRAM.fullmatch, names)):
            path = Path(folder, match[0])
            if path.is_file() and os.access(path, os.X_OK) and path.resolve().name not in CACHES:
                yield path, match


def _demo_libraries() -> dict[str, Path]:
    """Finds the third parties' copies that the `demo` extra brings, without importing them."""
    found = {}
    for family in FAMILIES.values():
        if family.library:
            package, file = family.library.demo
            with suppress(metadata.PackageNotFoundError):
                found[family.name] = Path(str(metadata.distribution(package).locate_file(file)))
    return {name: path for name, path in found.items() if path.is_file()}
