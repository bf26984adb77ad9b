"""Shows one build as labelled lines of text: what differs, why, and how it ran."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest

from app.model.report import BuildReport, Summary
from app.reports import baseline_text, build_phrases, note_text
from app.reports.comparison_text import LABEL_WIDTH, comparison_lines, known_sentence, label_width
from app.reports.terminal import Line, Style
from bitcode.comparison import Comparison, Kind
from bitcode.wording import clipped, counted
from workers.model.results import Verdict

_MAX_LOG_LINES = 12
_MAX_EXCERPT_PAIRS = 2
_MAX_EXCERPT_LINE_CHARACTERS = 88
_MAX_LOG_LINE_CHARACTERS = 300
_MAX_ENTRY_CHARACTERS = 4000
_MAX_BRIEF_COMMAND_CHARACTERS = 400
_MAX_BRIEF_STEPS = 4


class Labels:
    """Sets text beside a column of labels, in line with a build's comparison."""

    def __init__(self, found: Comparison | None) -> None:
        self.width = label_width(essence(found)) if found else LABEL_WIDTH

    def __call__(
        self, label: str, texts: Iterable[str | None], style: Style = Style.PLAIN
    ) -> Iterator[Line]:
        for text in filter(None, texts):
            yield Line(
                (f"{label} ".ljust(self.width), Style.DIM if style is Style.DIM else Style.CYAN),
                (clipped(text, _MAX_ENTRY_CHARACTERS), style),
            )
            label = ""


def judged_lines(build: BuildReport, summary: Summary, shared: str) -> Iterator[Line]:
    """Gives a build in full, for the forms that show each by itself, a difference at a time."""
    for view in build.by_difference():
        yield from _judged_lines(view, summary, shared if view.problem == build.problem else "")


def _judged_lines(build: BuildReport, summary: Summary, shared: str) -> Iterator[Line]:
    """`shared` tells of the cause that it has in common with other builds."""
    labelled = Labels(build.comparison)
    yield Line(f"{build.name}: {build_phrases.verdict_sentence(build)}")
    yield from labelled("status", [baseline_text.build_sentence(build)])
    yield from labelled("shared", [shared])
    yield from build_lines(build, summary)
    if build.waiver:
        yield from labelled("waived", [build_phrases.waiver_sentence(build.waiver)])
    if build.spares_what_ships:
        yield from labelled("policy", ["no file that --ships names differs because of it"])
    yield from labelled("id", [build.problem])


def build_lines(build: BuildReport, summary: Summary, *, brief: bool = False) -> Iterator[Line]:
    """Gives the command, what differs, the cause and the remedy, in that order.

    Unless it is `brief`, the digests, the conditions and every note follow.
    """
    labelled = Labels(build.comparison)
    yield from _command_lines(build, labelled, brief)
    if build.shipped:
        yield from labelled("ships", [build.shipped.explanation], Style.BOLD)
        if build.verdict is Verdict.DIFFERENT and not build.shipped.lacks_a_file:
            yield from labelled("", ["below, A → B is the rebuild → the shipped file"], Style.DIM)
    if build.comparison:
        yield from labelled("files", [build_phrases.outputs_phrase(build)])
        yield from comparison_lines(essence(build.comparison))
    if len(build.chain) > 1:
        yield from labelled("chain", [" → ".join(build_phrases.chain_steps(build))])
    yield from labelled("spoils", [build_phrases.affects_phrase(build, 5 if brief else 50)])
    log = build_phrases.failure_log(build)
    yield from labelled(
        "log", _log_excerpt(log, build_phrases.failure_reason(build)) if log else ()
    )
    yield from labelled("why", (line for line in build.message.splitlines() if line not in log))
    yield from labelled("cause", [build_phrases.why_no_cause(build, summary)])
    yield from _cause_lines(build, labelled, brief)
    if build.verdict is Verdict.NONDETERMINISTIC and not brief:
        yield from labelled("seen", _seen_outputs(build), Style.DIM)
        yield from _condition_lines(build, labelled)
    told = () if brief else note_text.of_job(summary)
    notes = note_text.of_build(build, brief=brief)
    yield from labelled("note", (note for note in notes if note not in told))
    if not (brief and summary.url):
        yield from labelled("replay", _replay(build, summary), Style.DIM)
    yield from labelled("page", [build_phrases.build_url(summary, build.number)], Style.DIM)


def shortened(command: str, most: int) -> str:
    """Cuts the middle of a command, since its program and its source are at the two ends."""
    return command if len(command) <= most else f"{command[: most // 2]} … {command[-most // 2 :]}"


def essence(comparison: Comparison) -> Comparison:
    """Leaves out the container's own digest, which differs whenever anything else in it does."""
    explained = {f.output for f in comparison.findings if f.kind is not Kind.DERIVED}
    kept = (
        f
        for f in comparison.findings
        if not (f.kind is Kind.DERIVED and f.part == "header" and f.output in explained)
    )
    return replace(comparison, findings=tuple(kept))


def _cause_lines(build: BuildReport, labelled: Labels, brief: bool) -> Iterator[Line]:
    if diagnosis := build.diagnosis:
        cause = build_phrases.cause_sentence(diagnosis)
        yield from labelled("cause", [cause], Style.BOLD)
        yield from labelled("", () if brief else _dump_excerpt(diagnosis.excerpt), Style.DIM)
        yield from labelled("" if cause else "cause", note_text.of(diagnosis))
    for fault in build.known:
        yield from labelled("known", [known_sentence(fault), fault.url])
    yield from labelled("remedy", build_phrases.remedies(build))


def _seen_outputs(build: BuildReport) -> Iterator[str]:
    yield from build_phrases.variant_rows(build)
    if witness := build.witness:
        yield f"another output from the same inputs in job {witness.job}, on {witness.host}"


def _command_lines(build: BuildReport, labelled: Labels, brief: bool) -> Iterator[Line]:
    enter = f"{build_phrases.command_line(['cd', build.directory])} && " * (build.directory != ".")
    most = _MAX_BRIEF_COMMAND_CHARACTERS if brief else _MAX_ENTRY_CHARACTERS - 3
    labels = ("A ran", "B ran") if build.commands_b else ("ran", "")
    for label, steps in zip(labels, (build.commands, build.commands_b), strict=True):
        commands = [shortened(enter + build_phrases.command_line(step), most) for step in steps]
        if brief and commands[_MAX_BRIEF_STEPS + 1 :]:
            commands[_MAX_BRIEF_STEPS - 1 : -1] = ["…"]
        yield from labelled(label, commands, Style.DIM)


def _condition_lines(build: BuildReport, labelled: Labels) -> Iterator[Line]:
    for number, run in enumerate(build.runs, 1):
        if build.comparison and number in build.comparison.runs:
            had = run.conditions and f"had {', '.join(run.conditions)}"
            said = "is that of your own build, as recorded" if run.recorded else had or None
            yield from labelled(f"run {number}", [said], Style.DIM)


def _replay(build: BuildReport, summary: Summary) -> Iterator[str]:
    if url := build_phrases.bundle_url(summary, build):
        yield f'curl -fH "Authorization: Bearer $SHADERAUDIT_TOKEN" -o bundle.zip {url}'
        yield "shaderaudit replay bundle.zip"
    elif build.diagnosis and build.diagnosis.bundle:
        kept = f"{summary.saved_in} has its" if summary.saved_in else "--save FOLDER keeps a"
        yield f"{kept} bundle.zip, for `shaderaudit replay` and for a bug report"


def _dump_excerpt(diff: list[str]) -> Iterator[str]:
    """Gives the first changed lines, each cut to where its two versions begin to differ."""
    old, new = ([line[1:].strip() for line in diff if line.startswith(sign)] for sign in "-+")
    for pair in islice(zip_longest(old, new, fillvalue=""), _MAX_EXCERPT_PAIRS):
        parting = next((i for i, (a, b) in enumerate(zip_longest(*pair)) if a != b), 0)
        for sign, line in zip("-+", pair, strict=True):
            if line:
                yield f"│ {sign} {clipped(line, _MAX_EXCERPT_LINE_CHARACTERS, around=parting)}"


def _log_excerpt(log: str, reason: str) -> Iterator[str]:
    """A few lines, from just before the first error: warnings may fill pages ahead of it."""
    lines = [line for line in log.splitlines() if line.strip()]
    error = next((i for i, line in enumerate(lines) if reason.rstrip("…") in line), 0)
    start = max(0, min(error - 2, len(lines) - _MAX_LOG_LINES))
    shown = lines[start : start + _MAX_LOG_LINES]
    yield from (f"│ {clipped(line.expandtabs(), _MAX_LOG_LINE_CHARACTERS)}" for line in shown)
    if hidden := len(lines) - len(shown):
        yield f"and {counted(hidden, 'more line')}, in the JSON report"
