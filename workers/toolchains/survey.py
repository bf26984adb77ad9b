"""Asks a compiler what it calls itself, and finds the files that it needs in order to run."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from pydantic import BaseModel

from workers.commands.words import Family
from workers.compilers import dxc_driver as driver
from workers.toolchains.errors import ToolchainError

_SECONDS = 60
# As in a sandbox, no LD_LIBRARY_PATH or CPATH steers the compiler.
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
_LOADED = re.compile(r"^\t(?:\S+ => )?(/.*) \(0x[0-9a-f]+\)$", re.M)
_MISSING = re.compile(r"^\t(\S+) => not found", re.M)
_NEWER_RUNTIME = re.compile(r"version `(GLIBC|GLIBCXX|CXXABI)_([\d.]+)' not found")
_SEARCH_LIST = re.compile(r"^#include <...> search starts here:\n(.*?)^End of search", re.M | re.S)
_GCC = re.compile(r"^Selected GCC installation: (/.*)$", re.M)
_VERSION = re.compile(r"^.*\d\.\d.*$", re.M)

# What a compiler opens or starts by name, from its own folder, and so `ldd` does not show.
_COMPANIONS = {
    Family.DXC: [f"{at}lib{name}.so" for at in ("", "../lib/") for name in ("dxcompiler", "dxil")],
    Family.CLANG: ["ld.lld", "llvm-spirv", "clang-offload-bundler"],
}
# A script may call any program of the system.
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives")


class Survey(BaseModel, frozen=True):
    version: str
    files: tuple[str, ...] = ()
    """The executable and its libraries."""
    headers: tuple[str, ...] = ()
    """Folders of headers, none inside another."""
    runtime: tuple[str, ...] = ()
    """Needed in order to run, but no part of the toolchain's identity."""


def survey(path: Path, launcher: list[str], family: Family) -> Survey:
    with path.open("rb") as file:
        is_script = file.read(2) == b"#!"
    is_library = driver.__file__ in launcher
    companions = ["libdxil.so"] if is_library else _COMPANIONS.get(family, [])
    nearby = (path.parent / name for name in companions)
    binaries = [str(path), *(os.path.normpath(each) for each in nearby if each.is_file())]
    files = [*binaries, *(library for binary in binaries for library in _libraries(binary))]
    headers, runtime = _clang_folders(launcher) if family is Family.CLANG else ([], [])
    if is_script:
        runtime += filter(os.path.exists, _SYSTEM)
    return Survey(
        version="" if family is Family.OTHER else _version([*launcher, "--version"], path),
        files=tuple(dict.fromkeys(files)),
        headers=_outermost(headers),
        runtime=tuple(runtime),
    )


def survey_image(image: str, path: Path, family: Family) -> tuple[Survey, str]:
    """A compiler inside an image, and its digest: an image's id covers all of its files."""
    chosen = os.environ.get("SHADERAUDIT_SANDBOX")
    engines = [chosen] if chosen in ("docker", "podman") else ["podman", "docker"]
    engine = next(filter(None, map(shutil.which, engines)), None)
    if engine is None:
        raise ToolchainError(f"the image {image} needs Docker or Podman, and neither is on PATH")
    found = _run([engine, "image", "inspect", "--format={{.Id}}", "--", image], dict(os.environ))
    if found.returncode:
        raise ToolchainError(
            f"cannot find the image {image}: pull it first. {found.stdout.strip()}"
        )
    image_id = found.stdout.split()[-1].removeprefix("sha256:")
    start = [engine, "run", "--rm", "--network=none", f"--entrypoint={path}", image_id, "--version"]
    version = "" if family is Family.OTHER else _version(start, path, dict(os.environ))
    return Survey(version=version), hashlib.sha256(f"{image_id}\0{path}".encode()).hexdigest()


def _run(
    command: list[str], environment: dict[str, str] = _ENVIRONMENT
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd="/",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ToolchainError(f"{command[0]} did not answer within {_SECONDS} s") from None


def _libraries(binary: str) -> list[str]:
    """What the loader links to it: nothing, for a static executable or a script."""
    listing = _run(["ldd", binary]).stdout
    if needs := _NEWER_RUNTIME.findall(listing):
        kind, version = max(needs, key=lambda n: (n[0] == "GLIBC", [*map(int, n[1].split("."))]))
        wanted = f"glibc {version}" if kind == "GLIBC" else f"a libstdc++ with {kind}_{version}"
        raise ToolchainError(
            f"{binary} needs {wanted}, which is newer than this machine's "
            f"({os.confstr('CS_GNU_LIBC_VERSION')}). Use an older release of the compiler, a newer "
            "Linux, or an image that has both: `shaderaudit toolchain add NAME PATH --image IMAGE`"
        )
    if missing := _MISSING.findall(listing):
        raise ToolchainError(
            f"{binary} cannot find {', '.join(missing)}. Builds run without LD_LIBRARY_PATH: "
            "put the library where the compiler or `ldconfig` finds it"
        )
    return [os.path.normpath(library) for library in _LOADED.findall(listing)]


def _version(command: list[str], path: Path, environment: dict[str, str] = _ENVIRONMENT) -> str:
    said = _run(command, environment)
    if said.returncode:
        raise ToolchainError(f"{path} does not run: {said.stdout.strip()[-500:]}")
    line = _VERSION.search(said.stdout)
    return " ".join(line[0].split())[:200] if line else ""


def _clang_folders(launcher: list[str]) -> tuple[list[str], list[str]]:
    """Its header folders, and the GCC folder by which it finds those of the C++ library."""
    said = _run([*launcher, "-E", "-v", "-x", "c++", "/dev/null"]).stdout
    searched = [line.strip() for lines in _SEARCH_LIST.findall(said) for line in lines.splitlines()]
    headers = [os.path.normpath(folder) for folder in searched if folder.startswith("/")]
    return list(filter(os.path.isdir, headers)), [*map(os.path.normpath, _GCC.findall(said))]


def _outermost(folders: list[str]) -> tuple[str, ...]:
    unique = dict.fromkeys(folders)
    return tuple(f for f in unique if not any(f.startswith(other + "/") for other in unique))
