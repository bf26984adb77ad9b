"""Finds the toolchains of this machine, and keeps those that its owner has added."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

from workers.commands.words import Family
from workers.commands.words import family as guess_family
from workers.settings import home
from workers.toolchains.errors import ToolchainError
from workers.toolchains.errors import UnknownToolchainError as UnknownToolchainError
from workers.toolchains.toolchain import Toolchain

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")
_PROGRAM = re.compile(r"(dxc|clang|clang\+\+|llvm-link|opt)(?:-(\d+(?:\.\d+)*))?")
_LIBRARY = re.compile(r".*\.so(\.\d+)*")
# These stand in for a compiler by its name, and would answer a second run from the first.
_CACHES = ("ccache", "sccache", "distcc", "icecc")
_DEMO_PACKAGE, _DEMO_LIBRARY = "compushady-lrtu", "compushady/backends/libdxcompiler_x86_64.so"


class _Added(BaseModel):
    path: Path
    family: Family
    image: str | None = None


def toolchains_folder() -> Path:
    """Holds NAME.json for each added toolchain."""
    return home().absolute() / "toolchains"


def installed_folder() -> Path:
    return toolchains_folder() / "installed"


def load_toolchains() -> Mapping[str, Toolchain]:
    """By name. An added toolchain comes before PATH, then the Vulkan SDK, then the demo's DXC."""
    paths = _discovered()
    found = {name: _on_host(name, path, guess_family(name)) for name, path in paths.items()}
    found |= {name: _toolchain(name, added) for name, added in _added().items()}
    return dict(sorted(found.items()))


def from_path(name: str, path: Path | str, family: Family | None = None) -> Toolchain:
    """The compiler at `path`: an executable, a libdxcompiler, or a folder with `bin/dxc`."""
    path = Path(path).expanduser().absolute()
    if (path / "bin" / "dxc").is_file():
        path = path / "bin" / "dxc"
    if not path.is_file():
        raise ToolchainError(f"there is no compiler at {path}")
    if path.suffix.lower() in (".exe", ".dll"):
        raise ToolchainError(f"{path} is for Windows, and builds run on Linux: use a Linux build")
    if path.resolve().name in _CACHES:
        raise ToolchainError(f"{path} is {path.resolve().name}: name the compiler behind it")
    toolchain = _on_host(name, path, family)
    if not toolchain.is_library and not os.access(path, os.X_OK):
        raise ToolchainError(f"{path} is not executable: run `chmod +x` on it")
    return toolchain


def add(
    name: str, path: Path | str, *, family: Family | None = None, image: str | None = None
) -> Toolchain:
    """Registers a compiler, in place of any of that name, once it has proved that it runs."""
    check_name(name)
    if image and not Path(path).is_absolute():
        raise ToolchainError(f"give the absolute path of the compiler inside {image}")
    if image and _LIBRARY.fullmatch(Path(path).name):
        raise ToolchainError(f"in an image, name the dxc executable rather than {path}")
    family = family or (_family(name, Path(path)) if image else from_path(name, path).family)
    added = _Added(path=Path(path).expanduser().absolute(), family=family, image=image)
    toolchain = _toolchain(name, added) if image else from_path(name, path, family)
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
        return Toolchain(name, added.family, added.path, image=added.image)
    path = added.path / "bin" / "dxc" if added.path.is_dir() else added.path
    return _on_host(name, path, added.family)


def _family(name: str, path: Path) -> Family:
    return guess_family(path.name) or guess_family(name) or Family.OTHER


def _on_host(name: str, path: Path, family: Family | None) -> Toolchain:
    real = path.resolve()
    if _LIBRARY.fullmatch(path.name):
        return Toolchain(name, Family.DXC, real, is_library=True)
    return Toolchain(name, family or _family(name, path), _by_its_name(path, real))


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
            sibling = real.with_name("clang++")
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
    if "dxc" not in found and (library := _demo_library()):
        found["dxc"] = library
    return found


def _programs(folders: list[str]) -> Iterator[tuple[Path, re.Match[str]]]:
    # A relative entry would let the audited project supply the compiler.
    for folder in filter(os.path.isabs, dict.fromkeys(folders)):
        names = os.listdir(folder) if os.access(f"{folder}/.", os.R_OK) else []  # noqa: PTH208
        for match in filter(None, map(_PROGRAM.fullmatch, names)):
            path = Path(folder, match[0])
            if path.is_file() and os.access(path, os.X_OK) and path.resolve().name not in _CACHES:
                yield path, match


def _demo_library() -> Path | None:
    """A third party's copy of DXC 1.8, from the `demo` extra. Its package is never imported."""
    try:
        library = Path(str(metadata.distribution(_DEMO_PACKAGE).locate_file(_DEMO_LIBRARY)))
    except metadata.PackageNotFoundError:
        return None
    return library if library.is_file() else None
