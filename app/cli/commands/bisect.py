"""`shaderaudit bisect`: finds where in a list of toolchains a fault comes or goes."""

import threading
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.job_flow import workspace
from app.cli.parsing import CommandParser, number
from app.cli.subjects import add_subject_options, find_toolchain, read_subject
from app.client.progress import Progress
from app.reports import note_text
from app.reports.comparison_text import IMPACT_PHRASES, comparison_lines
from app.reports.terminal import Line, Style, print_json, print_lines
from bitcode.comparison import Impact
from bitcode.wording import counted
from workers.model.diagnosis import REPLAY_RUNS, BisectedToolchain, Bisection
from workers.model.results import Verdict
from workers.toolchains.registry import load_toolchains

_MARKS = {
    Verdict.REPRODUCIBLE: ("✓", Style.GREEN),
    Verdict.SAME: ("=", Style.GREEN),
    Verdict.NONDETERMINISTIC: ("✗", Style.RED),
    Verdict.DIFFERENT: ("≠", Style.RED),
    Verdict.FAILED: ("!", Style.YELLOW),
    None: ("·", Style.DIM),
}
_EVENTS: dict[Verdict | None, str] = {
    Verdict.REPRODUCIBLE: "fault goes",
    Verdict.NONDETERMINISTIC: "fault comes",
}


def configure(parser: CommandParser) -> None:
    parser.usage = "%(prog)s [OPTION...] TOOLCHAIN... (BUNDLE | SHADER | -- COMMAND...)"
    parser.takes_compilers = True
    add = parser.runs(bisect).add_argument
    add("words", nargs="+", metavar="TOOLCHAIN", help="Names or paths, in order; then any file.")
    runs = "The most runs in which to look for a fault at each end; %(default)s by default."
    add("--runs", **number(2, 10_000), default=REPLAY_RUNS, help=runs)
    add_subject_options(parser)


def bisect(given: Namespace) -> int:
    """Find where in this order a fault comes or goes, or the output changes. Exits 1 if nowhere."""
    names, known = list(given.words), load_toolchains()
    bundle = None if given.command or names[-1] in known else Path(names.pop())
    if len(names) < 2:
        raise TroubleError(
            "give two toolchains or more, and then a bundle, a shader or `-- COMMAND...`"
        )
    # Builds of one compiler share a file name, so each is called as it was written.
    toolchains = [replace(find_toolchain(name, known), name=name) for name in names]
    stop = threading.Event()
    with workspace(stop) as scratch:
        subject, _ = read_subject(given, bundle, names[0], scratch, stop)
        from workers.diagnosis.bisection import bisect

        with Progress() as progress:
            found = bisect(
                subject,
                toolchains,
                runs=given.runs,
                on_progress=lambda detail: progress.show("Bisecting", detail=detail),
            )
    if given.format == "json":
        print_json(note_text.worded(found).model_dump(mode="json"))
    else:
        print_lines(_lines(found))
    if sum(each.verdict is not Verdict.FAILED for each in found.toolchains) < 2:
        raise TroubleError("fewer than two of the toolchains compile the build")
    return PASSED if found.boundary else DIFFERENT


def _lines(found: Bisection) -> Iterator[Line]:
    width = max(len(each.name) for each in found.toolchains)
    for each in found.toolchains:
        mark, style = _MARKS[each.verdict]
        yield Line((f"{mark} {each.name:{width}}", style), f"   {_outcome(each)}")
        yield from (Line((line, Style.DIM), indent=4) for line in each.message.splitlines()[:4])
    yield Line()
    if found.boundary:
        before, after = found.boundary
        verdict = next(each.verdict for each in found.toolchains if each.name == after)
        event = _EVENTS.get(verdict, "output changes")
        yield Line((f"The {event} between {before} and {after}.", Style.BOLD))
    if found.comparison:
        yield from comparison_lines(found.comparison, indent=4)
    if found.clean_runs and any(t.verdict is Verdict.REPRODUCIBLE for t in found.toolchains):
        yield Line(
            f"With the fault, two runs differ {found.rate:.0%} of the time. At that rate, "
            f"{found.clean_runs} runs miss it less than once in 1,000."
        )
    yield from map(Line, note_text.of(found))


def _outcome(toolchain: BisectedToolchain) -> str:
    runs = counted(toolchain.run_count, "run")
    if toolchain.verdict is None:
        return "not tried: the search had no need of it"
    if toolchain.verdict is Verdict.FAILED:
        return "passed over"
    if toolchain.verdict is Verdict.NONDETERMINISTIC:
        return f"{counted(toolchain.output_count, 'output')} in {runs}   {toolchain.problem}"
    if toolchain.impact is Impact.NONE:
        return f"the first output, in {runs}"
    if toolchain.impact:
        return f"another output, in {runs}   {IMPACT_PHRASES[toolchain.impact]}"
    return f"identical in {runs}"
