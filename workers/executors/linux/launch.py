"""How a toolchain is shown to a sandbox, and started there."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from workers.compilers import dxc_driver as driver
from workers.executors.linux.conditions import Conditions
from workers.executors.linux.layout import Executor, Mount
from workers.executors.linux.runtime import interpreter_digest, runtime
from workers.toolchains.toolchain import Toolchain

_DRIVER = Path(driver.__file__)
_DRIVER_INSIDE = "/opt/shaderaudit/driver/driver.py"
_TWICE = """import sys
folder, library, *args = sys.argv[1:]
sys.path.append(folder)
import driver
library = driver.load(library)
sys.exit(driver.compile_once(library, args) or driver.compile_once(library, args))
"""


def is_forked(toolchain: Toolchain, conditions: Conditions) -> bool:
    """Under any but the everyday conditions, a library gets a process of its own."""
    return toolchain.is_library and conditions in (Conditions(), Conditions(other_allocator=True))


def first_words(toolchain: Toolchain, conditions: Conditions, sandbox: Executor) -> list[str]:
    """What stands in a step for the toolchain's name."""
    if not toolchain.is_library:
        return [str(toolchain.path)]
    python = [*runtime(isolated=sandbox.isolated).python, "-S", "-s", "-P", "-B", "-X", "utf8"]
    if conditions.seed is not None:
        # Whether a module is read from a .pyc file changes the heap, so none is.
        python += ["-X", "pycache_prefix=/nonexistent"]
    script, library = str(_DRIVER), str(toolchain.path)
    if sandbox.isolated:
        script, library = _DRIVER_INSIDE, f"{_library_folder(toolchain)}/libdxcompiler.so"
    if is_forked(toolchain, conditions):
        return [script, library]
    if conditions.same_process:
        return [*python, "-c", _TWICE, script.rpartition("/")[0], library]
    return [*python, script, library]


def toolchain_mounts(toolchains: Iterable[Toolchain]) -> tuple[Mount, ...]:
    mounts = {mount.target: mount for toolchain in toolchains for mount in _mounts(toolchain)}
    return tuple(
        mounts[target]
        for target in sorted(mounts)
        if not any(str(parent) in mounts for parent in Path(target).parents)
    )


def heap_context(toolchains: Iterable[Toolchain], sandbox: Executor) -> str:
    """A digest of what, beside a build's own inputs, decides which output a heap seed gives."""
    parts = [sandbox.name]
    if any(toolchain.is_library for toolchain in toolchains):
        parts += [driver_digest(), interpreter_digest()]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


@cache
def driver_digest() -> str:
    return hashlib.sha256(_DRIVER.read_bytes()).hexdigest()


def _mounts(toolchain: Toolchain) -> list[Mount]:
    paths = toolchain.mounts()
    if not toolchain.is_library:
        return [Mount(path, str(path)) for path in paths]
    # A library's path is kept on the heap, so it must not depend on where it is installed.
    folder = _library_folder(toolchain)
    others = [path for path in paths if path != toolchain.path]
    beside = [path for path in others if path.parent == toolchain.path.parent]
    return [
        Mount(_DRIVER, _DRIVER_INSIDE),
        *(Mount(path, str(path)) for path in others),
        *(Mount(path, f"{folder}/{path.name}") for path in beside),
        Mount(toolchain.path, f"{folder}/libdxcompiler.so"),
    ]


def _library_folder(toolchain: Toolchain) -> str:
    return f"/opt/shaderaudit/toolchains/{toolchain.identity().digest[:16]}"
