"""Runs the benchmarks, or those named, and prints a Markdown table."""

import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

SUITES = (
    "audit_speed",
    "small_jobs",
    "evidence_speed",
    "catch_rate",
    "bitcode_speed",
    "diff_speed",
    "format_speed",
    "object_speed",
    "pack_speed",
    "service_speed",
    "start_speed",
    "job_size",
    "fairness",
    "record_speed",
    "reprotest_speed",
    "reduce_speed",
)

if not set(sys.argv[1:]) <= set(SUITES):
    sys.exit(f"usage: python -m benchmarks [{' | '.join(SUITES)}]...")
table = sys.stdout
print("| Work | Peer | Ours | Peer's | Ratio | Target |\n|---|---|---|---|---|---|", flush=True)
for suite in sys.argv[1:] or SUITES:
    with (
        TemporaryDirectory(prefix="shaderaudit-benchmark-") as scratch,
        redirect_stdout(sys.stderr),
    ):
        for figure in import_module(f"benchmarks.{suite}").figures(Path(scratch)):
            met = "met" if figure.ratio <= figure.target else "**missed**"
            cells = [figure.work, figure.peer]
            cells += [
                f"{float(f'{value:.3g}'):,g} {figure.unit}"
                for value in (figure.ours, figure.theirs)
            ]
            cells += [f"{figure.ratio:.2f}", f"{figure.target:g}, {met}"]
            print(f"| {' | '.join(cells)} |", file=table, flush=True)
