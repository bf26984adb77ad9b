"""Recording a build of small compiles, where watching costs the most, against the build alone."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.audit_speed import C_FILE, CPUS, timed
from benchmarks.figure import Figure
from tests.support.tools import SHADERAUDIT, newest

FILES = 400
ROUNDS = 3

# The `;` makes each recipe a shell and two more programs, all of which are watched.
MAKEFILE = """all: $(patsubst %.c,out/%.o,$(wildcard *.c))
out/%.o: %.c
\tmkdir -p out; {clang} -O2 -c $< -o $@
"""


def figures(scratch: Path) -> Iterator[Figure]:
    """The two take turns, so a drifting machine favours neither."""
    for n in range(FILES):
        (scratch / f"{n}.c").write_text(C_FILE.format(n=n, size=1 + n % 11))
    (scratch / "Makefile").write_text(MAKEFILE.format(clang=newest("clang")))
    make = ["make", "-B", f"-j{CPUS}"]
    record = [SHADERAUDIT, "record", "-o", "builds.json", "--", *make]
    rounds = [(timed(record, scratch), timed(make, scratch)) for _ in range(ROUNDS)]
    if len(json.loads((scratch / "builds.json").read_text())["builds"]) != FILES:
        raise SystemExit("the recording lacks some of the compiles")
    ours, theirs = map(median, zip(*rounds, strict=True))
    yield Figure(f"`record` of {FILES} small C files", "make", ours, theirs, "s", 1.3)
