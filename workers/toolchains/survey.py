"""Asks a compiler what it calls itself, and finds the files that it needs in order to run."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from workers.compilers.family import SYSTEM, Family, SharedLibrary
from workers.errors import ToolchainError
from workers.settings import load_settings
from workers.toolchains.windows import bare_environment, with_dlls

_SECONDS = 60
# As in a sandbox, no LD_LIBRARY_PATH or CPATH steers the compiler.
_ENVIRONMENT = bare_environment() if os.name == "nt" else {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
_LOADED = re.compile(r"^\t(?:\S+ => )?(/.*) \(0x[0-9a-f]+\)$", re.M)
_MISSING = re.compile(r"^\t(\S+) => not found", re.M)
_NEWER_RUNTIME = re.compile(r"version `(GLIBC|GLIBCXX|CXXABI)_([\d.]+)' not found")
_VERSION = re.compile(r"^.*\d\.\d.*$", re.M)
LOADER_LOG = {"LD_DEBUG": "files"}
"""With this, glibc's loader tells stderr of each program and library that it starts."""
MAX_FILES = 256

_MAX_SCRIPT_BYTES = 1 << 20
_STARTED = re.compile(r"^ *\d+:\t(?:initialize program|calling init): (.+)$", re.M)
_COMMENT = re.compile(r"^\s*#(?!!).*", re.M)
_QUOTED = re.compile(r"""(?<=["'])[^"'\n$]+(?=["'])""")
_WORD = re.compile(r"[\w./+@-]+")
_CODE = re.compile(r".*\.(py|so[.\d]*)")


class Survey(BaseModel, frozen=True):
    version: str
    files: tuple[str, ...] = ()
    """The executable and its libraries."""
    headers: tuple[str, ...] = ()
    """Folders of headers, none inside another."""
    runtime: tuple[str, ...] = ()
    """Needed in order to run, but no part of the toolchain's identity."""
    is_script: bool = False
    image_id: str | None = None
    """Names the image that was surveyed, since its tag may move to another."""


def survey(
    path: Path,
    launcher: list[str],
    family: Family,
    library: SharedLibrary | None,
    extras: Sequence[Path],
    *,
    is_registered: bool,
) -> Survey:
    if sys.platform == "win32":
        return _survey_on_windows(path, launcher, family, library, extras)
    headers, runtime, helpers = family.folders(lambda args: _run([*launcher, *args]).stdout)
    programs = [path]
    if is_script(path):
        # Only a compiler that is known to answer is ever run outside a sandbox.
        probe = [*launcher, *family.version_flags]
        log = _run(probe, _ENVIRONMENT | LOADER_LOG).stdout if family.version_flags else ""
        programs += wrapped_files(path, log, _ENVIRONMENT["PATH"])
        runtime = [*runtime, *SYSTEM, *(f for p in programs[1:] for f in installation(p))]
    elif family.opaque and is_registered:
        headers = [*headers, *installation(path)]
    if family.opaque:
        runtime = [*runtime, *installation(path), *installation(path.resolve())]
    if SYSTEM[0] in runtime:  # Cross compilers have folders such as /usr/aarch64-linux-gnu.
        runtime = [*runtime, *map(str, sorted(Path("/usr").glob("*-*")))]
    patterns = (library or family).companions
    nearby = (found for p in programs for each in patterns for found in sorted(p.parent.glob(each)))
    named = (path, *nearby, *programs, *map(Path, helpers), *extras)
    binaries = dict.fromkeys(os.path.normpath(each) for each in named if each.is_file())
    files = [*binaries, *(linked for binary in binaries for linked in _libraries(binary))]
    return Survey(
        version=_version(launcher, family, path),
        files=tuple(dict.fromkeys(files)),
        headers=outermost(filter(os.path.isdir, [*headers, *map(str, extras)])),
        runtime=outermost(filter(os.path.exists, runtime)),
        is_script=is_script(path),
    )


def _survey_on_windows(
    path: Path,
    launcher: list[str],
    family: Family,
    library: SharedLibrary | None,
    extras: Sequence[Path],
) -> Survey:
    patterns = library.windows.companions if library else family.windows_companions
    nearby = (found for each in patterns for found in sorted(path.parent.glob(each)))
    return Survey(
        version=_version(launcher, family, path),
        files=tuple(map(str, with_dlls([path, *nearby, *filter(Path.is_file, extras)]))),
        headers=tuple(map(str, filter(Path.is_dir, extras))),
        # One that has headers of its own may find them anywhere, and nothing hides the machine.
        runtime=SYSTEM if family.records_own_path else (),
    )


def installation(program: Path) -> list[str]:
    """Gives the folders of a program that is installed, in the usual way, under its own prefix."""
    prefix = program.parent.parent
    if program.parent.name != "bin" or str(prefix) in ("/", "/usr", "/usr/local"):
        return []
    # A Python environment is known by its pyvenv.cfg.
    names = ("bin", "libexec", "lib", "lib64", "include", "pyvenv.cfg")
    return [str(prefix / name) for name in names]


def survey_image(image: str, path: Path, family: Family) -> tuple[Survey, str]:
    """A compiler inside an image, and its digest: an image's id covers all of its files."""
    chosen = load_settings().sandbox.lower()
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
    start = (engine, "run", "--rm", "--network=none", f"--entrypoint={path}", image_id)
    version = _version_in_image(start, family, path)
    digest = hashlib.sha256(f"{image_id}\0{path}".encode()).hexdigest()
    return Survey(version=version, image_id=image_id), digest


@cache
def _version_in_image(start: tuple[str, ...], family: Family, path: Path) -> str:
    return _version([*start], family, path, dict(os.environ))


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
            f"({' '.join(platform.libc_ver())}). Use an older release of the compiler, a newer "
            "Linux, or an image that has both: `shaderaudit toolchain add NAME PATH --image IMAGE`"
        )
    if missing := _MISSING.findall(listing):
        raise ToolchainError(
            f"{binary} cannot find {', '.join(missing)}. Builds run without LD_LIBRARY_PATH: "
            "put the library where the compiler or `ldconfig` finds it"
        )
    return [os.path.normpath(library) for library in _LOADED.findall(listing)]


def _version(
    launcher: list[str], family: Family, path: Path, environment: dict[str, str] = _ENVIRONMENT
) -> str:
    if not family.version_flags:
        return ""
    said = _run([*launcher, *family.version_flags], environment)
    if said.returncode:
        raise ToolchainError(f"{path} does not run: {said.stdout.strip()[-500:]}")
    line = _VERSION.search(said.stdout)
    return " ".join(line[0].split())[:200] if line else ""


def outermost(folders: Iterable[str]) -> tuple[str, ...]:
    unique = dict.fromkeys(folders)
    return tuple(f for f in unique if not any(str(above) in unique for above in Path(f).parents))


def is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def wrapped_files(script: Path, loader_log: str, search_path: str) -> list[Path]:
    """Gives the programs and libraries that a trial run started, and those that it names.

    The text is read as well, since the loader never sees a script or a static executable.
    """
    found = dict.fromkeys(_located(script, _STARTED.findall(loader_log), search_path))
    scripts = [script]
    for current in scripts:
        with current.open(errors="surrogateescape", encoding="utf-8") as file:
            text = _COMMENT.sub("", file.read(_MAX_SCRIPT_BYTES))
        for path in _located(current, [*_WORD.findall(text), *_QUOTED.findall(text)], search_path):
            found[path] = None
            if path not in scripts and len(found) < MAX_FILES and is_script(path):
                scripts.append(path)
    return [path for path in found if path != script][:MAX_FILES]


def _located(script: Path, words: list[str], search_path: str) -> Iterator[Path]:
    """Only code counts: a script must not be able to have any file shown by naming it."""
    for word in dict.fromkeys(words):
        # In `$HERE/bin/cc` and `$(dirname $0)/cc`, what follows the variable is from the script.
        beside = (f"{script.parent}/{tail}" for tail in (word, word.partition("/")[2]) if tail)
        on_path = (
            (word if word[0] == "/" else None)
            if "/" in word
            else shutil.which(word, path=search_path)
        )
        for name in (on_path, *beside):
            if name and _is_code(name):
                yield from dict.fromkeys((Path(os.path.normpath(name)), Path(name).resolve()))


def _is_code(name: str) -> bool:
    mode = os.R_OK if _CODE.fullmatch(name) else os.R_OK | os.X_OK
    return "\0" not in name and os.access(name, mode) and Path(name).is_file()
