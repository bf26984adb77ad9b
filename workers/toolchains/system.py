"""Says which files of this machine, outside its toolchains, a command may be shown."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from workers.toolchains.errors import ToolchainError
from workers.toolchains.toolchain import Toolchain

_INSTALLED = "/usr/"
_TOO_WIDE = ("/usr/lib", "/usr/lib64", "/usr/local", "/usr/local/lib", "/usr/share")


def system_paths(named: Iterable[str], toolchains: Sequence[Toolchain]) -> list[Path]:
    """Picks those of a command's paths that are installed under /usr, and not shown already.

    A link that leads elsewhere is not followed, since a worker runs other people's commands.
    """
    found = {os.path.normpath(path) for path in named if path.startswith(_INSTALLED)}
    if not found or toolchains[0].image:
        return []
    if wide := sorted(found.intersection(_TOO_WIDE)):
        raise ToolchainError(f"{wide[0]} is too large to show to a build: name a folder inside it")
    identified = [folder for toolchain in toolchains for folder in toolchain.headers()]
    return [
        path
        for path in map(Path, sorted(found))
        if all(p.startswith(_INSTALLED) for p in (str(path), os.path.realpath(path)))
        and os.access(path, os.R_OK)
        and not any(map(path.is_relative_to, identified))
    ]
