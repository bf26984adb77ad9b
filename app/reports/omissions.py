"""Words for what a job did not audit: skipped commands, and builds that were left out."""

from app.model.report import SkippedCommand, Summary
from bitcode.wording import counted, listed

MAX_REASONS = 20
MAX_EXAMPLES = 3


def omissions_phrase(summary: Summary) -> str:
    """Gives the words for the report's last line, which are empty if all was audited."""
    said = []
    if summary.skipped_count:
        forbidden = ", which takes --skip or --no-strict to pass" * summary.strict
        said.append(f"{counted(summary.skipped_count, 'command')} skipped{forbidden}")
    if unmet := summary.unmet:
        names = (n.subject if n.subject in summary.vary else "same_process" for n in unmet)
        said.append(f"could not apply {listed(names)}, which this job asks for")
    if summary.baseline and summary.baseline.absent_count:
        said.append(f"{counted(summary.baseline.absent_count, 'build')} of the baseline absent")
    if summary.unrepeatable_count:
        said.append(f"{counted(summary.unrepeatable_count, 'other command')} left to `rebuild`")
    if summary.ruled_out:
        said.append(f"{counted(summary.ruled_out, 'command')} ruled out by skip")
    if summary.left_out:
        said.append(f"{counted(summary.left_out, 'other build')} left out")
    return "; ".join(said)


def skipped_groups(summary: Summary) -> list[tuple[str, list[str]]]:
    """Gives a sentence for each reason, the commonest first, with a few of its commands."""
    groups: dict[str, list[SkippedCommand]] = {}
    for skipped in summary.skipped:
        groups.setdefault(skipped.reason, []).append(skipped)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_REASONS]
    found = [
        (
            f"{counted(len(commands), 'command')}: {reason}.",
            [skipped.command for skipped in commands[:MAX_EXAMPLES]],
        )
        for reason, commands in ordered
    ]
    if rest := summary.skipped_count - sum(len(commands) for _, commands in ordered):
        found.append((f"{counted(rest, 'more command')}.", []))
    return found
