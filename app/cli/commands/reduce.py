"""`shaderaudit reduce`: shrinks a build that differs from itself to a few lines."""

import shlex
import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from app.cli.exits import PASSED, TROUBLE, TroubleError
from app.cli.job_flow import workspace
from app.cli.parsing import CommandParser, number
from app.cli.subjects import add_subject_options, read_subject
from app.client.progress import Progress
from app.reports import note_text
from app.reports.build_phrases import reduction_phrase
from app.reports.comparison_text import known_sentence
from app.reports.terminal import Line, Style, print_json, print_lines
from bitcode.wording import counted
from workers.model.diagnosis import REDUCTION_SECONDS, Reduction
from workers.stop import Stop, StoppedError

_MAX_LINES_SHOWN = 40


def configure(parser: CommandParser) -> None:
    parser.usage = "%(prog)s [OPTION...] -o FOLDER (BUNDLE | SHADER | -- COMMAND...)"
    add = parser.runs(reduce).add_argument
    subject = "A zip from a diagnosis, or a shader or pack with embedded source."
    add("bundle", nargs="?", type=Path, metavar="BUNDLE", help=subject)
    add("-o", "--output", required=True, type=Path, metavar="FOLDER", help="A new or empty folder.")
    seconds = (
        "When to stop searching, then check and write the best so far; %(default)s by default."
    )
    add("--seconds", **number(0), default=REDUCTION_SECONDS, help=seconds)
    add("--obfuscate", action="store_true", help="Replace your names, and drop your strings.")
    add("--toolchain", metavar="NAME_OR_PATH", help="Used in place of the build's own.")
    add_subject_options(parser)


def reduce(given: Namespace) -> int:
    """Write the smallest input found that shows the same problem. Ctrl-C writes the best so far."""
    folder: Path = given.output
    # What is there might be overwritten, or be posted as if it had been obfuscated.
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TroubleError(f"{folder} is not an empty folder: name a new one")
    stop = threading.Event()
    with workspace(stop) as scratch:
        subject, programs = read_subject(given, given.bundle, given.toolchain, scratch, stop)
        from app.reports.bug_report import bug_report
        from workers.reduce.reduce import ReductionOptions, reduce

        # A folder that cannot be made should cost no search.
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with Progress() as progress:
                options = ReductionOptions(
                    seconds=given.seconds,
                    obfuscate=given.obfuscate,
                    enough=_on_first_signal(stop),
                    programs=programs,
                    on_progress=lambda stage, detail: progress.show(stage, detail=detail),
                )
                found = reduce(subject, folder, options, bug_report)
        except StoppedError:
            raise TroubleError("interrupted before the fault showed") from None
    if given.format == "json":
        print_json(note_text.worded(found).model_dump(mode="json"))
    else:
        print_lines(_lines(found, folder))
    return PASSED if found.rate else TROUBLE


def _on_first_signal(stop: threading.Event) -> Stop:
    """Gives what the first Ctrl-C or SIGTERM sets. The second is handled as it was before."""
    enough = Stop(stop)

    def handle(number: int, frame: object) -> None:
        enough.set()
        for each, handler in before.items():
            signal.signal(each, handler)

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for each in before:
        signal.signal(each, handle)
    return enough


def _lines(found: Reduction, folder: Path) -> Iterator[Line]:
    sizes = reduction_phrase(found)
    effort = f"   {counted(found.candidate_count, 'candidate')} in {found.seconds:.0f} s"
    yield Line((sizes, Style.BOLD), (effort, Style.DIM))
    for source in found.sources if found.line_count <= _MAX_LINES_SHOWN else ():
        yield Line()
        yield from (Line(line, indent=4) for line in source.text.splitlines())
    yield Line()
    facts = [
        *(("command", shlex.join(words)) for words in found.commands),
        ("needs", shlex.join(found.check_options())),
        ("problem", found.problem),
        ("rate", found.rate_phrase()),
        ("pass", f"first visible after {found.first_pass}" if found.first_pass else ""),
        ("alone", shlex.join(found.pass_command)),
        *(("known", known_sentence(fault)) for fault in found.known),
        ("kept", ", ".join(found.kept)),
        *(("note", note) for note in note_text.of(found)),
    ]
    yield from (Line((f"{label:9}", Style.DIM), text) for label, text in facts if text)
    yield Line(f"Wrote {', '.join(sorted(path.name for path in folder.iterdir()))} in {folder}")
