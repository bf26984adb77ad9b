"""Compiles with a library in a fork of the agent, which spares each build Python's start."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import cache

from workers.executors.linux.agent.processes import detach
from workers.executors.linux.agent.watching import Watcher
from workers.trace import linux

_MAX_SHIFT = 1 << 16


def fork_compile(
    argv: list[str], environment: dict[str, str], watcher: Watcher | None, stdout: int, stderr: int
) -> int:
    """Does what `python DRIVER LIBRARY ARGUMENT...` would, and gives the process's id."""
    compile_once = _compiler(*argv[:2])
    child = watcher.fork() if watcher else os.fork()
    if child:
        return child
    code = 1
    try:
        detach(stdout, stderr)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        linux.drop_capabilities()
        os.environ.update(environment)
        _shift_heap()
        code = compile_once(argv[2:])
    except BaseException as error:
        os.write(2, f"{error!r}\n".encode())
    finally:
        os._exit(code)


@cache
def _compiler(script: str, path: str) -> Callable[[list[str]], int]:
    folder, _, name = script.rpartition("/")
    sys.path.append(folder)
    driver = importlib.import_module(name.removesuffix(".py"))
    library = driver.load(path)
    return lambda arguments: int(driver.compile_once(library, arguments))


def _shift_heap() -> None:
    """Forks share their parent's layout, so that like builds would all be caught or all missed.

    ASLR moves the start of a new process's heap. This moves the end of ours.
    """
    linux.call("malloc", int.from_bytes(os.urandom(4), "little") % _MAX_SHIFT)
