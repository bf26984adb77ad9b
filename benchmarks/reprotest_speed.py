"""`rebuild` against `reprotest --auto-build`, until each has named the factor behind one fault.

It needs Debian's `reprotest`, which is best installed with `--no-install-recommends`.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path

from benchmarks.audit_speed import CPUS
from benchmarks.figure import Figure
from benchmarks.record_speed import (
    FAULTY_HEADER,
    MAKE,
    NAMED,
    REBUILD,
    c_project,
    time_to_name_fault,
)
from tests.support.tools import tool

FILES = 100
LEFT_OUT = "-user_group,-domain_host,-fileordering,-num_cpus"
"""These need sudo or FUSE, or would take cores from make. Each one left out saves it a build."""


def figures(scratch: Path) -> Iterator[Figure]:
    c_project(folder := scratch / "src", FILES)
    (folder / "common.sh").write_text(FAULTY_HEADER)
    options = ["--auto-build", "--no-diffoscope", f"--vary={LEFT_OUT}", f"--min-cpus={CPUS}"]
    peer = [tool("reprotest"), *options, "-c", shlex.join(MAKE), ".", "out/*", "--", "null"]
    ours = time_to_name_fault(REBUILD, folder, *NAMED)
    theirs = time_to_name_fault(peer, folder, "Observed unreproducibility when varying")
    work = f"`rebuild` with a fault in a header of {FILES} C files, and its factor"
    yield Figure(work, "`reprotest --auto-build`", ours, theirs, "s", 0.5)
