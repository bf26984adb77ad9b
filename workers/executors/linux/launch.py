"""How a toolchain is shown to a sandbox, and started there."""

from collections.abc import Iterable
from pathlib import Path

from workers.executors.linux.layout import Mount
from workers.executors.linux.runtime import runtime
from workers.model.conditions import Conditions
from workers.toolchains.toolchain import Toolchain

_DRIVER_INSIDE = "/opt/shaderaudit/driver/driver.py"
_EVERYDAY = Conditions(), Conditions(other_allocator=True)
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
