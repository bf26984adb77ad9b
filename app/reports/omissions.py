"""Words for what a job covers, and for what it did not audit."""

from collections.abc import Sequence

from app.model.report import Summary
from app.model.scope import Coverage, SkippedCommand
from bitcode.wording import counted, listed

MAX_REASONS = 20
MAX_EXAMPLES = 3


def noun(summary: Summary) -> str:
    """What a report calls the things that it counts. In a `rebuild`, the build is all of them."""
    return "command" if summary.coverage else "build"


def coverage_sentence(summary: Summary) -> str:
    """Says what the verdict is about, which differs with the kind of job."""
    if summary.coverage:
        return _of_rebuild(summary.coverage)
    if not summary.finished:
        return ""
    said = "Each build was repeated alone"
    if summary.recorded:
        share = "" if summary.recorded == summary.finished else f"for {summary.recorded:,} of them "
        said += f", and {share}your recorded run counts as the first"
    return f"{said}."


def _of_rebuild(coverage: Coverage) -> str:
    said = f"Compared {counted(coverage.files, 'file')} that the whole build left"
    if coverage.records:
        said += f", leaving out {counted(coverage.records, 'log or cache file')}"
    return (
        said
        + f". Only those that match {listed(coverage.ships)} count" * bool(coverage.ships)
        + "."
    )


def omissions_phrase(summary: Summary) -> str:
    """Gives the words for the report's last line, which are empty if all was audited."""
    said = []
    if summary.skipped_count:
        forbidden = ", which takes --skip or --no-strict to pass" * summary.strict
        said.append(f"{counted(summary.skipped_count, 'command')} skipped{forbidden}")
    if unmet := summary.unmet:
        names = (n.subject if n.subject in summary.vary else "same_process" for n in unmet)
        said.append(f"could not apply {listed(names, 10)}, which this job asks for")
    if summary.baseline and summary.baseline.absent_count:
        said.append(
            f"{counted(summary.baseline.absent_count, noun(summary))} of the baseline absent"
        )
    if summary.unrepeatable_count and summary.coverage:
        hiding = counted(summary.unrepeatable_count, "command")
        said.append(f"{hiding} could not be repeated alone, and may hide another fault")
    elif summary.unrepeatable_count:
        said.append(f"{counted(summary.unrepeatable_count, 'other command')} left to `rebuild`")
    if summary.ruled_out:
        said.append(f"{counted(summary.ruled_out, 'command')} ruled out by skip")
    if summary.left_out:
        said.append(f"{counted(summary.left_out, 'other build')} left out")
    return "; ".join(said)


def skipped_groups(summary: Summary) -> list[tuple[str, list[str]]]:
    """Gives a sentence for each reason, the commonest first, with a few of its commands."""
    return _groups(summary.skipped, summary.skipped_count)


def unrepeatable_groups(summary: Summary) -> list[tuple[str, list[str]]]:
    """Does the same for the commands that cannot be repeated alone."""
    return _groups(summary.unrepeatable, summary.unrepeatable_count)


def _groups(listed_commands: Sequence[SkippedCommand], count: int) -> list[tuple[str, list[str]]]:
    groups: dict[str, list[str]] = {}
    for skipped in listed_commands:
        groups.setdefault(skipped.reason, []).append(skipped.command)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_REASONS]
    found = [
        (f"{counted(len(commands), 'command')}: {reason}.", commands[:MAX_EXAMPLES])
        for reason, commands in ordered
    ]
    if rest := count - sum(len(commands) for _, commands in ordered):
        found.append((f"{counted(rest, 'more command')}.", []))
    return found
