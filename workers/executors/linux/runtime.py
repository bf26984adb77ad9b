"""The Python interpreter that runs the agent, at one path in every sandbox on every host."""

import compileall
import hashlib
import importlib.util
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from workers.executors.executor import SandboxError
from workers.executors.linux.layout import Mount

_HOME = "/opt/shaderaudit"
_AGENT = Path(__file__).with_name("agent")
_UTF8_LOCALE = Path("/usr/lib/locale/C.utf8")
_START = "import sys; sys.path.append(sys.argv[1]); from agent.main import main; main()"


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
    compileall.compile_dir(_AGENT, quiet=2)
    if not isolated:
        return Runtime((str(interpreter),), str(_AGENT.parent))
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
        Mount(_AGENT, f"{_HOME}/agent"),
    ]
    if (stdlib / "site-packages").is_dir():  # What the user installed there is not for builds.
        mounts.append(Mount(_AGENT, f"{inside}/site-packages"))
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
    files = [str(interpreter)]
    if ctypes and ctypes.has_location and ctypes.origin:
        files.append(ctypes.origin)
    try:
        listing = subprocess.run(["ldd", *files], capture_output=True, text=True).stdout
    except OSError as error:
        raise SandboxError(f"ldd, which finds Python's libraries, did not run: {error}") from error
    paths = {Path(path) for path in re.findall(r"^\t(?:.* => )?(/.*) \(0x", listing, re.MULTILINE)}
    loaders = [path for path in paths if path.name.startswith(("ld-", "ld64."))]
    if not loaders:
        raise SandboxError(f"{interpreter} is linked statically: use another build of Python")
    return min(loaders), sorted({path.name: path for path in paths - {*loaders}}.values())
