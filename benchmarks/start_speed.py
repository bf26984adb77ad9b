"""The processor time of the shortest commands, against a Python that only loads Pydantic."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.usage import usage_of
from tests.support.tools import SHADERAUDIT, newest

TRIALS = 6
BASELINE = "from pydantic import BaseModel\nclass Model(BaseModel): number: int"
TARGET = 3
"""Half of what each command took in release 0.2.0, which was six times the baseline."""


def figures(scratch: Path) -> Iterator[Figure]:
    def seconds(*command: str) -> float:
        """Takes the best trial, since the first fills the caches of bytecode and digests."""
        return min(usage_of(*command, folder=scratch).seconds for _ in range(TRIALS))

    (scratch / "a.c").write_text("int f(void) { return 1; }\n")
    baseline = seconds(sys.executable, "-c", BASELINE)
    for work, words in (
        ("`toolchain list`", ["toolchain", "list"]),
        ("`check` of one small C file", ["check", "--", newest("clang"), "-c", "a.c"]),
    ):
        ours = seconds(SHADERAUDIT, *words)
        yield Figure(work, "Python with Pydantic", ours, baseline, "s of CPU", TARGET)
