"""Words the comparison of two recordings."""

from collections.abc import Iterator

from app.recording.divergence import ApartCommand, Departure, Divergence
from app.reports.terminal import Line, Style
from bitcode.wording import counted, listed

_MOST_COMMANDS = 20
_LONGEST_COMMAND = 300
_LABELS = {
    Departure.INPUT: "another input",
    Departure.WORDS: "other words",
    Departure.TOOL: "another tool",
    Departure.OUTPUT: "another output from the same inputs, words and tools",
    Departure.ONLY_A: "only A ran it",
    Departure.ONLY_B: "only B ran it",
}


def divergence_lines(found: Divergence, *, detail: bool) -> Iterator[Line]:
    shown = found.first if detail else found.first[:_MOST_COMMANDS]
    for command in shown:
        yield from _command_lines(command, same_root=found.same_root)
    if more := len(found.first) - len(shown):
        yield Line(f"And {counted(more, 'more command')}, which --detail lists.")
    if found.without_digests:
        yield Line(f"{counted(found.without_digests, 'compile')} behind a cache had no digests.")
    if found.identical:
        yield Line(("✓ ", Style.GREEN), f"The same in all of {counted(found.compared, 'command')}.")
    else:
        later = f", and {found.followers:,} more followed" if found.followers else ""
        yield Line(f"{counted(len(found.first), 'command')} went apart first{later}.")


def _command_lines(command: ApartCommand, *, same_root: bool) -> Iterator[Line]:
    mark = ("✗ ", Style.RED) if command.outputs else ("! ", Style.YELLOW)
    result = "" if command.outputs else "   its outputs are the same"
    yield Line(mark, (command.name, Style.BOLD), result)
    line = command.command
    rows = [("ran", line if len(line) <= _LONGEST_COMMAND else f"{line[:_LONGEST_COMMAND]}…")]
    for reason, details in command.reasons.items():
        rows.append(("why", _LABELS[reason] + (f": {listed(details)}" if details else "")))
    if Departure.OUTPUT in command.reasons:
        path = "" if same_root else "It may keep the checkout's path, which differs. "
        rows.append(("next", f"{path}`shaderaudit check` of either recording finds the cause."))
    if command.affects:
        rows.append(("spoils", listed(command.affects)))
    yield from (Line((f"{label:7}", Style.DIM), text, indent=4) for label, text in rows)
    yield Line()
