"""The plain-text sentences about a whole job, which the reports, the dashboard and Slack share."""

from collections.abc import Iterator, Sequence

from app.model.baseline import OLD, Standing
from app.model.problems import Problem
from app.model.report import JobState, Summary
from app.reports import note_text
from app.reports.build_phrases import COUNTED_VERDICTS, SHIPPED_VERDICTS, are_compilers
from app.reports.omissions import coverage_sentence, noun, omissions_phrase
from bitcode.wording import counted, listed
from workers.compilers.families import installed_family
from workers.model.results import WINDOWS_SANDBOX, ToolchainId, Verdict
from workers.model.shipped import ShippedMatch

SHORT_DIGEST = 12
_SHIPPED_MATCHES = {
    ShippedMatch.IDENTICAL: "identical to the rebuild",
    ShippedMatch.ONE_OF_ITS_OUTPUTS: "one of a nondeterministic build's outputs",
    ShippedMatch.VARIES_ALIKE: "different only as a nondeterministic build's runs are",
    ShippedMatch.DIFFERENT: "different from the rebuild",
    ShippedMatch.MISSING: "with a file missing",
}
_ON_WINDOWS = "in a job object, which is no security boundary"


def shipped_counts(summary: Summary) -> list[tuple[ShippedMatch, str, str]]:
    """Says for how many builds the shipped files compare in each way."""
    counts = (summary.shipped or {}).items()
    return [(match, counted(count, "build"), _SHIPPED_MATCHES[match]) for match, count in counts]


def unused_waiver_sentences(summary: Summary) -> Iterator[str]:
    """Says which waivers have expired and, once the job is done, which covered nothing."""
    today = summary.created_at.date()
    for waiver in summary.unused_waivers:
        expired = waiver.expired(today)
        if not expired and summary.state is not JobState.DONE:
            continue
        scope = [f"problem {waiver.problem}"] if waiver.problem else []
        if waiver.names:
            scope.append(f"builds {listed(waiver.names)}")
        if waiver.builds != "*" or not scope:
            scope.append(f"builds {waiver.builds}")
        fate = f"expired on {waiver.expires}" if expired else "covered nothing in this job"
        yield f"The waiver for {' in '.join(scope)} {fate}: {waiver.reason} ({waiver.link})"


def problem_title(problem: Problem, noun: str = "build") -> str:
    if problem.count == 1:
        return problem.examples[0].name
    if problem.shipped:
        return f"{problem.count:,} {noun}s differ from what ships: {problem.summary}"
    how = "differ between configurations" if problem.verdict is Verdict.DIFFERENT else "vary"
    return f"{problem.count:,} {noun}s {how} in the same way"


def toolchain_phrase(toolchain: ToolchainId) -> str:
    version = f"{toolchain.version}, " * bool(toolchain.version)
    return f"{toolchain.name}: {version}toolchain id {toolchain.digest[:SHORT_DIGEST]}"


def scope_lead(summary: Summary) -> str:
    """Begins the sentence that says where the verdicts hold. The toolchains end it."""
    bare = {"none": "with no sandbox", WINDOWS_SANDBOX: _ON_WINDOWS}
    boxes = [bare.get(name, f"in {name}") for name in summary.sandboxes]
    where = filter(None, [listed(summary.platforms), " and ".join(boxes)])
    return f"These verdicts hold on {', '.join(where)}, for"


def scope_sentence(summary: Summary) -> str:
    """What the verdicts hold for. Empty until something has run."""
    toolchains = listed(map(toolchain_phrase, summary.toolchains), 8, "; ")
    return toolchains and f"{scope_lead(summary)} {toolchains}."


def conditions_sentence(summary: Summary) -> str:
    conditions = ", ".join(summary.conditions)
    but = " On Windows, only a library's allocator is varied." * (
        WINDOWS_SANDBOX in summary.sandboxes
    )
    return conditions and f"Every second run had {conditions}.{but}"


def troubled(summary: Summary) -> int:
    """How many builds gave nothing to compare."""
    return sum(summary.counts.get(verdict, 0) for verdict in (Verdict.FAILED, Verdict.ERROR))


def notes(summary: Summary) -> list[str]:
    """The job's notes, and a caution if it compiled no debug info."""
    return [*note_text.of_job(summary), *_debug_info_advice(summary)]


def _debug_info_advice(summary: Summary) -> Iterator[str]:
    """Names the flags of the job's own compilers. Other programs make no debug info."""
    compiled = summary.state is JobState.DONE and summary.finished > troubled(summary)
    if summary.with_debug_info or summary.coverage or not compiled:
        return
    users: dict[str, list[str]] = {}
    for toolchain in summary.toolchains:
        if flags := installed_family(toolchain.name).debug_flags:
            users.setdefault(flags, []).append(toolchain.name)
    if advice := " or ".join(f"{flags} ({listed(names)})" for flags, names in users.items()):
        yield (
            "No debug info was audited, and that is where builds most often vary. "
            f"If you ship or cache it, audit with {advice}."
        )


def counts_phrase(summary: Summary) -> str:
    """Such as `4 nondeterministic, 92 reproducible`."""
    verdicts = COUNTED_VERDICTS if summary.shipped is None else SHIPPED_VERDICTS
    if not are_compilers(summary.toolchains):
        verdicts = verdicts | {Verdict.FAILED: "failed"}
    return ", ".join(
        f"{summary.counts[verdict]:,} {words}"
        for verdict, words in verdicts.items()
        if summary.counts.get(verdict)
    )


def excuses(problems: Sequence[Problem]) -> list[str]:
    """Names each reason for which some builds with these problems pass."""
    reasons = {
        "waived": any(problem.waived for problem in problems),
        "already there": any(problem.old for problem in problems),
        "no effect on what ships": any(problem.unshipped for problem in problems),
        "allowed by fail_on": any(problem.allowed for problem in problems),
    }
    return [reason for reason, holds in reasons.items() if holds]


def outcome_word(summary: Summary) -> str:
    if summary.state is JobState.DONE:
        return "Passed" if summary.passed else "Failed"
    return summary.state.capitalize()


def outcome_detail(summary: Summary) -> str:
    """What follows `outcome_word`: how far the job got, and what it found."""
    builds = counted(summary.total, noun(summary))
    if summary.state is JobState.QUEUED:
        text = f"{builds} waiting for a worker"
    elif summary.coverage:
        text = f"{builds} in {counted(summary.coverage.runs, 'run')} of the whole build"
    elif summary.state is JobState.DONE and summary.reused and not summary.run_count:
        text = f"{builds} with no new run"
    elif summary.state is JobState.DONE:
        text = f"{builds} in {counted(summary.run_count, 'repeat' if summary.recorded else 'run')}"
    else:
        text = f"{summary.finished:,} of {builds} audited"
    found = [counts_phrase(summary)] if summary.counts else []
    if baseline := summary.baseline:
        new, fixed = (baseline.counts.get(each, 0) for each in (Standing.NEW, Standing.FIXED))
        old = sum(baseline.counts.get(each, 0) for each in OLD)
        found.append(f"against the baseline, {new:,} new, {fixed:,} fixed, {old:,} already there")
    differing = sum(summary.counts.get(v, 0) for v in (Verdict.NONDETERMINISTIC, Verdict.DIFFERENT))
    if (further := sum(problem.count for problem in summary.problems) - differing) > 0:
        found.append(counted(further, "further difference"))
    if waived := sum(problem.waived for problem in summary.problems):
        found.append(f"{waived:,} waived")
    if allowed := sum(problem.allowed for problem in summary.problems):
        found.append(f"{allowed:,} allowed by fail_on")
    if unshipped := sum(problem.unshipped for problem in summary.problems):
        found.append(f"{unshipped:,} with no effect on what ships")
    if summary.reused:
        found.append(
            f"{summary.reused:,} reused, with {counted(summary.reused_runs, 'earlier run')}"
        )
    if summary.lints:
        found.append(counted(len(summary.lints), "lint"))
    if summary.confirming and summary.state is JobState.RUNNING:
        found.append(f"{summary.confirming:,} getting more runs")
    found += filter(None, [omissions_phrase(summary)])
    text += f": {'; '.join(found)}." if found else "."
    return f"{text} {summary.waiting_for}" if summary.waiting_for else text


def outcome_sentence(summary: Summary) -> str:
    return f"{outcome_word(summary)}. {outcome_detail(summary)}"


def closing_sentences(summary: Summary) -> list[str]:
    """All that is said of the job as a whole."""
    said = [*notes(summary), *unused_waiver_sentences(summary), scope_sentence(summary)]
    said += [coverage_sentence(summary), conditions_sentence(summary)]
    return [*filter(None, said), outcome_sentence(summary)]
