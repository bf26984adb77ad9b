"""What a Linux sandbox holds: the sources, the agent with its interpreter, and the toolchains."""

import compileall
import hashlib
import importlib.util
import os
import re
import struct
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from workers.executors.executor import Limits, SandboxError
from workers.model.conditions import Conditions, second_run
from workers.toolchains.toolchain import Toolchain

SOURCES = "/opt/shaderaudit/sources"
"""Where a sandbox shows the pristine sources. The agent makes the writable tree from them."""


@dataclass(frozen=True, slots=True)
class Mount:
    """A host file or folder, shown read-only."""

    source: Path
    target: str


@dataclass(frozen=True, slots=True)
class SandboxLayout:
    """One sandbox, as its builds see it."""

    sources: Path
    mounts: tuple[Mount, ...] = ()
    root: str = "/src"
    user: int = 65534
    hostname: str = "sandbox"
    image: str | None = None
    writes_anywhere: bool = False
    """Its builds may change any of the sources, and not only write beside their own files."""
    limits: Limits = field(default_factory=Limits)


_HOME = "/opt/shaderaudit"
_AGENT = Path(__file__).with_name("agent")
_TOP = Path(__file__).parents[3]
_AGENT_PACKAGES = (_TOP / "workers/executors", _TOP / "workers/trace")
_ACCOUNTS = tuple(Mount(_AGENT.with_name("etc") / n, f"/etc/{n}") for n in ("passwd", "group"))
_UTF8_LOCALE = Path("/usr/lib/locale/C.utf8")
_PT_INTERP = 3
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from workers.executors.linux.agent.main import main; main()"
)


@dataclass(frozen=True, slots=True)
class Runtime:
    python: tuple[str, ...]
    """The words that start the interpreter."""
    agent_parent: str
    mounts: tuple[Mount, ...] = ()

    def agent(self, environment: dict[str, str] | None = None) -> list[str]:
        run = [*self.python, "-I", "-S", "-B", "-X", "utf8", "-c"]
        agent = [*run, _START, self.agent_parent]
        if environment is None:
            return agent
        # The allocator reads its settings as a process starts, and there is no `env` to call.
        again = f"import posix, sys; posix.execve(sys.argv[1], sys.argv[1:], {environment!a})"
        return [*run, again, *agent]


@cache
def runtime(*, isolated: bool) -> Runtime:
    interpreter = _interpreter()
    # The agent cannot write .pyc files for itself, and compiling it is a quarter of its start.
    for package in _AGENT_PACKAGES:
        compileall.compile_dir(package, quiet=2)
    if not isolated:
        return Runtime((str(interpreter),), str(_TOP))
    # It brings its own loader and libraries, so that it runs in any image and disturbs none.
    loader, libraries = _libraries(interpreter)
    python, folder = f"{_HOME}/python/bin/python3", f"{_HOME}/python/lib"
    stdlib = Path(sysconfig.get_path("stdlib"))
    inside = f"{_HOME}/python/{sys.platlibdir}/{stdlib.name}"
    mounts = [
        Mount(interpreter, python),
        Mount(loader, f"{folder}/ld.so"),
        *(Mount(path, f"{folder}/{path.name}") for path in libraries),
        Mount(stdlib, inside),
        *(Mount(each, f"{_HOME}/{each.relative_to(_TOP)}") for each in _AGENT_PACKAGES),
    ]
    if (stdlib / "site-packages").is_dir():  # What the user installed there is not for builds.
        mounts.append(Mount(_AGENT, f"{inside}/site-packages"))
    mounts += _ACCOUNTS
    if _UTF8_LOCALE.is_dir():
        mounts.append(Mount(_UTF8_LOCALE, str(_UTF8_LOCALE)))
    return Runtime((f"{folder}/ld.so", "--library-path", folder, python), _HOME, tuple(mounts))


@cache
def interpreter_digest() -> str:
    """Covers the interpreter and its libraries, the C library's allocator among them."""
    loader, libraries = _libraries(_interpreter())
    digest = hashlib.sha256()
    for path in (_interpreter(), loader, *libraries):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _interpreter() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@cache
def _libraries(interpreter: Path) -> tuple[Path, list[Path]]:
    ctypes = importlib.util.find_spec("_ctypes")
    if not (name := _loader_of(interpreter)):
        raise SandboxError(f"{interpreter} is linked statically: use another build of Python")
    paths = _linked(loader := Path(name), interpreter)
    if ctypes and ctypes.has_location and ctypes.origin:
        paths |= _linked(loader, Path(ctypes.origin))
    return loader, sorted({path.name: path for path in paths - {loader}}.values())


def _linked(loader: Path, file: Path) -> set[Path]:
    """Asks the loader for the libraries that a file needs, as `ldd` does."""
    try:
        listing = subprocess.run([loader, "--list", file], capture_output=True, text=True).stdout
    except OSError as error:
        raise SandboxError(f"{loader}, which finds libraries, did not run: {error}") from error
    return {Path(path) for path in re.findall(r"^\t(?:.* => )?(/.*) \(0x", listing, re.MULTILINE)}


@cache
def libraries_of(library: Path) -> set[Path]:
    loader, _ = _libraries(_interpreter())
    return _linked(loader, library)


def is_static(program: Path) -> bool:
    """Tells whether it is an ELF program that names no loader, and so preloads nothing."""
    return _loader_of(program) == ""


@cache
def _loader_of(program: Path) -> str | None:
    """Gives the loader that a 64-bit ELF program names, if any, and None for any other file."""
    with suppress(OSError, struct.error), program.open("rb") as file:
        header = file.read(64)
        if header.startswith(b"\x7fELF\x02\x01"):
            table, size, count = struct.unpack_from("<Q14xHH", header, 32)
            for number in range(count):
                file.seek(table + number * size)
                kind, start, length = struct.unpack("<I4xQ16xQ", file.read(40))
                if kind == _PT_INTERP:
                    file.seek(start)
                    return os.fsdecode(file.read(min(length, 4096)).rstrip(b"\0"))
            return ""
    return None


_DRIVER_INSIDE = "/opt/shaderaudit/driver/driver.py"
_EVERYDAY = Conditions(), Conditions(other_allocator=True), second_run()
_TWICE = """import sys
folder, library, *args = sys.argv[1:]
sys.path.append(folder)
import driver
library = driver.load(library)
sys.exit(driver.compile_once(library, args) or driver.compile_once(library, args))
"""


def is_forked(toolchain: Toolchain, conditions: Conditions) -> bool:
    """Under any but the everyday conditions, a library gets a process of its own."""
    return bool(toolchain.library) and conditions in _EVERYDAY


def first_words(toolchain: Toolchain, conditions: Conditions, *, isolated: bool) -> list[str]:
    """What stands in a step for the toolchain's name."""
    if not toolchain.library:
        return [str(toolchain.path)]
    python = [*runtime(isolated=isolated).python, "-S", "-s", "-P", "-B", "-X", "utf8"]
    if conditions.seed is not None:
        # Whether a module is read from a .pyc file changes the heap, so none is.
        python += ["-X", "pycache_prefix=/nonexistent"]
    script, library = str(toolchain.library.driver), str(toolchain.path)
    if isolated:
        script, library = (
            _DRIVER_INSIDE,
            f"{_library_folder(toolchain)}/{toolchain.library.name}.so",
        )
    if is_forked(toolchain, conditions):
        return [script, library]
    if conditions.same_process:
        return [*python, "-c", _TWICE, script.rpartition("/")[0], library]
    return [*python, script, library]


def toolchain_mounts(
    toolchains: Iterable[Toolchain], more: Iterable[Path] = ()
) -> tuple[Mount, ...]:
    mounts = {mount.target: mount for toolchain in toolchains for mount in _mounts(toolchain)}
    mounts |= {str(path): Mount(path, str(path)) for path in more}
    return tuple(
        mounts[target]
        for target in sorted(mounts)
        if not any(str(parent) in mounts for parent in Path(target).parents)
    )


def _mounts(toolchain: Toolchain) -> list[Mount]:
    paths = toolchain.mounts()
    if not toolchain.library:
        return [Mount(path, str(path)) for path in paths]
    # A library's path is kept on the heap, so it must not depend on where it is installed.
    folder = _library_folder(toolchain)
    others = [path for path in paths if path != toolchain.path]
    beside = [path for path in others if path.parent == toolchain.path.parent]
    return [
        Mount(toolchain.library.driver, _DRIVER_INSIDE),
        *(Mount(path, str(path)) for path in others),
        *(Mount(path, f"{folder}/{path.name}") for path in beside),
        Mount(toolchain.path, f"{folder}/{toolchain.library.name}.so"),
    ]


def _library_folder(toolchain: Toolchain) -> str:
    return f"/opt/shaderaudit/toolchains/{toolchain.identity().digest[:16]}"
