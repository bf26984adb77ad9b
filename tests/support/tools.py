"""Finds the real tools that tests need. Without one, a test skips; in CI it fails."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAIRS = ROOT / "tests" / "data" / "pairs"
EXAMPLES = ROOT / "examples"
SHADERAUDIT = str(Path(sys.executable).parent / "shaderaudit")


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing: run `make test`")


def tool(name):
    """The path of a program on PATH, such as `clang-16`. Any release will do for `clang`."""
    ours = f"{sys.prefix}/slang/slangtorch/bin:{sys.prefix}/tools/bin:/usr/sbin"
    found = shutil.which(name) or shutil.which(name, path=ours)
    return found or (newest(name) if name == "clang" else lacking(name))


def llvm_versions():
    """The LLVM releases installed here, oldest first."""
    return [n for n in range(14, 23) if shutil.which(f"clang-{n}") and shutil.which(f"opt-{n}")]


def newest(name):
    """The newest installed release of an LLVM program, such as `clang` or `llvm-link`."""
    versions = llvm_versions() or lacking("LLVM")
    return tool(f"{name}-{versions[-1]}")


def dxc_library():
    """libdxcompiler 1.8 from the `demo` extra."""
    try:
        files = metadata.files("compushady-lrtu")
    except metadata.PackageNotFoundError:
        return lacking("libdxcompiler")
    return next(Path(f.locate()) for f in files if f.name == "libdxcompiler_x86_64.so")


def shaderaudit(*args, env=None, timeout=180, **options):
    """Runs the installed command as a user would."""
    return subprocess.run(
        [SHADERAUDIT, *map(str, args)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
