"""`shaderaudit replay`: builds both sides of a bundle again, or tries a fix on it."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from app.cli.exits import DIFFERENT, PASSED
from app.cli.git_bisect import add_git_bisect, with_git_statuses
from app.cli.parsing import CommandParser, number
from app.cli.subjects import find_toolchain
from app.reports import note_text
from app.reports.comparison_text import comparison_lines, headline
from app.reports.job_phrases import toolchain_phrase
from app.reports.terminal import Line, Style, print_json, print_lines
from workers.model.diagnosis import REPLAY_RUNS, Replay
from workers.toolchains import registry


def configure(parser: CommandParser) -> None:
    add = parser.runs(with_git_statuses(replay)).add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="A zip from a diagnosis.")
    add("--toolchain", metavar="NAME_OR_PATH", help="A compiler that may have the fix.")
    runs = "The most runs to try, each on another heap; %(default)s by default."
    add("--runs", **number(2, 10_000), default=REPLAY_RUNS, help=runs)
    parser.add_format()
    add_git_bisect(parser)


def replay(given: Namespace) -> int:
    """Reproduce both outputs of a finding, in a sandbox. Exits 1 if they still differ."""
    # These are slow to load, and `completion` has no use for them.
    from workers.diagnosis.replay import replay
    from workers.executors.choose import choose_executor, usable_cpus

    sandbox = choose_executor(required=True)
    if sandbox.warning:
        print_lines([Line((sandbox.warning, Style.YELLOW))], sys.stderr)
    known = registry.load_toolchains()
    candidate = None if given.toolchain is None else find_toolchain(given.toolchain, known)
    result = replay(
        given.bundle,
        known,
        sandbox,
        candidate=candidate,
        runs=given.runs,
        parallel=usable_cpus(),
    )
    if given.format == "json":
        print_json(note_text.worded(result).model_dump(mode="json"))
    else:
        print_lines(_lines(result))
    return DIFFERENT if result.differs else PASSED


def _lines(result: Replay) -> Iterator[Line]:
    if result.comparison is None:
        yield Line((f"✓ {result.name}", Style.GREEN), f"   identical in {result.run_count} runs")
    else:
        how = "both outputs reproduced exactly" if result.exact else "still differs"
        impact = headline(result.comparison)
        yield Line(
            (f"✗ {result.name}", Style.RED), f"   {how} in {result.run_count} runs   {impact}"
        )
        for side, run in zip("AB", result.runs, strict=True):
            conditions = ", ".join(run.conditions) or "a plain run"
            yield Line(f"{side:7}{conditions}", "" if run.digest else ": did not compile", indent=4)
            yield from (Line((f"{o.digest}  {o.path}", Style.DIM), indent=11) for o in run.outputs)
        yield from comparison_lines(result.comparison, indent=4)
    yield Line((f"Built with {', '.join(map(toolchain_phrase, result.toolchains))}.", Style.DIM))
    yield from (Line((note, Style.DIM)) for note in note_text.of(result))
