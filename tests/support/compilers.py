"""Runs real compilers directly, outside any sandbox."""

import subprocess
import sys

from tests.support.tools import dxc_library
from workers.compilers import dxc_driver as driver


def dxc(args, cwd, *, check=True):
    """Runs `dxc ARGS` in `cwd`, through our driver on the demo library."""
    command = [sys.executable, "-I", "-S", driver.__file__, dxc_library(), *map(str, args)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 or not check, done.stderr
    return done
