"""Measures the processor time and the peak memory of one command."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# A process starts with its parent's peak of memory, so a small one stands between.
_MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = usage.ru_utime + usage.ru_stime
print(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss, file=sys.stderr)
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def usage_of(
    *command: str | Path, status: int = 0, folder: Path | None = None, expected: str = ""
) -> Usage:
    """Raises unless the command ends with `status`, and prints what is `expected`."""
    done = subprocess.run(
        [sys.executable, "-Sc", _MEASURE, *command],
        cwd=folder,
        # An installed program has its bytecode cached; the first run sees to that in a checkout.
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""},
        stdout=subprocess.PIPE if expected else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    code, seconds, kilobytes = done.stderr.split()[-3:]
    if int(code) != status or expected.encode() not in (done.stdout or b""):
        raise subprocess.CalledProcessError(int(code), command)
    return Usage(float(seconds), int(kilobytes) / 1024)
