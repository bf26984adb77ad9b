"""The sentences that every report form, the dashboard and Slack share. All are plain text."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from app.judging.baseline import OLD, Standing
from app.judging.files import FileProblem, FileReport, FilesSummary, only_in
from app.judging.files import noun as noun
from app.judging.policy import Waiver
from app.judging.problems import Problem
from app.judging.report import BuildReport, JobState, Summary
from app.reports import file_text
from app.reports.comparison_text import IMPACT_PHRASES, headline
from app.reports.omissions import omissions_phrase
from app.reports.omissions import skipped_groups as skipped_groups
from bitcode.comparison import Impact
from bitcode.wording import clipped, counted, listed
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.faults import KnownFault
from workers.model.results import WINDOWS_SANDBOX, BuildResult, RunStatus, ToolchainId, Verdict
from workers.model.shipped import ShippedMatch

SHORT_DIGEST = 12
MAX_VARIANTS = 3

_COUNTED_VERDICTS = {
    Verdict.NONDETERMINISTIC: "nondeterministic",
    Verdict.DIFFERENT: "different between configurations",
    Verdict.FAILED: "failed to compile",
    Verdict.ERROR: "could not be audited",
    Verdict.REPRODUCIBLE: "reproducible",
    Verdict.SAME: "the same in both configurations",
}
_SHIPPED_VERDICTS = _COUNTED_VERDICTS | {
    Verdict.DIFFERENT: "different from what ships",
    Verdict.SAME: "the same as what ships",
}
_SHIPPED_MATCHES = {
    ShippedMatch.IDENTICAL: "identical to the rebuild",
    ShippedMatch.ONE_OF_ITS_OUTPUTS: "one of a nondeterministic build's outputs",
    ShippedMatch.VARIES_ALIKE: "different only as a nondeterministic build's runs are",
    ShippedMatch.DIFFERENT: "different from the rebuild",
    ShippedMatch.MISSING: "with a file missing",
}
_ERROR_LINE = re.compile(r"\berror\b[^:]{0,20}:", re.IGNORECASE)
_ONLY_STATUS = re.compile(r"exited with status \d+\.$")


def impact_phrase(impact: Impact) -> str:
    return IMPACT_PHRASES[impact]


def verdict_sentence(build: BuildResult) -> str:
    """Such as `2 outputs in 8 runs; debug info only: the code is identical`."""
    if build.verdict in (Verdict.FAILED, Verdict.ERROR):
        return f"{runs_phrase(build)}: {failure_reason(build)}"
    if build.comparison and not build.comparison.identical and shows_impact(build):
        return f"{runs_phrase(build)}; {headline(build.comparison)}"
    return runs_phrase(build)


def runs_phrase(build: BuildResult) -> str:
    """What the runs showed, without the impact, and where they are from if any is reused."""
    if isinstance(build, FileReport):
        return file_text.verdict(build)
    if not (reused := sum(run.job is not None for run in build.runs)):
        return _what_runs_showed(build)
    jobs = counted(len({run.job for run in build.runs}), "job")
    hosts = counted(len({run.host for run in build.runs}), "host")
    share = "reused" if reused == len(build.runs) else f"{counted(reused, 'run')} reused"
    return f"{_what_runs_showed(build)}, in {jobs}, on {hosts} ({share})"


def _what_runs_showed(build: BuildResult) -> str:
    runs = [run for run in build.runs if run.status is not RunStatus.STOPPED]
    match build.verdict:
        case Verdict.REPRODUCIBLE:
            return f"identical in {counted(len(runs), 'run')}"
        case Verdict.NONDETERMINISTIC if compiles_sometimes(build):
            compiled = sum(run.status is RunStatus.OK for run in runs)
            return f"compiled in only {compiled} of {counted(len(runs), 'run')}"
        case Verdict.NONDETERMINISTIC:
            sides = {side: [run.digest for run in runs if run.side == side] for side in "ab"}
            side, digests = max(sides.items(), key=lambda item: len(set(item[1])))
            seen, total = len(set(digests)), counted(len(digests), "run")
            if seen < 2 and build.witness:
                return f"identical in {total}, but unlike an earlier job's output"
            where = f" of side {side.upper()}" if build.commands_b else ""
            return f"{counted(seen, 'output')} in {total}{where}"
    return (_SHIPPED_VERDICTS if build.shipped else _COUNTED_VERDICTS)[build.verdict]


def shipped_counts(summary: Summary) -> list[tuple[ShippedMatch, str, str]]:
    """Says for how many builds the shipped files compare in each way."""
    counts = (summary.shipped or {}).items()
    return [(match, counted(count, "build"), _SHIPPED_MATCHES[match]) for match, count in counts]


def shows_impact(build: BuildResult) -> bool:
    """Whether there were two outputs to compare, so that the impact says something."""
    return not compiles_sometimes(build) and not only_in(build)


def compiles_sometimes(build: BuildResult) -> bool:
    return build.verdict is Verdict.NONDETERMINISTIC and any(
        run.status is RunStatus.FAILED for run in build.runs
    )


def failure_log(build: BuildResult) -> str:
    """What the compiler printed in the first run that went wrong."""
    return next((run.log for run in build.runs if run.status is not RunStatus.OK), "")


def failure_reason(build: BuildResult) -> str:
    """One line: the compiler's first error or its last words, or else our own account."""
    log = [line.strip() for line in failure_log(build).splitlines() if line.strip()]
    errors = [line for line in log if _ERROR_LINE.search(line)]
    ours = build.message.strip().splitlines()
    if ours and _ONLY_STATUS.search(ours[0]):
        errors += log[-1:]
    lines = [*errors, *ours] if build.verdict is not Verdict.ERROR else ours
    return clipped(next(iter([*lines, *log]), "no message was given"), 300)


def outputs_phrase(build: BuildResult) -> str:
    """Which of several outputs differ, such as `different: x.pdb; identical: x.dxil`."""
    outputs = next((run.outputs for run in build.runs if run.outputs), [])
    differing = (
        {finding.output for finding in build.comparison.findings} if build.comparison else ()
    )
    if len(outputs) < 2 or not any(output.label in differing for output in outputs):
        return ""
    sides = {
        "different": [output.path for output in outputs if output.label in differing],
        "identical": [output.path for output in outputs if output.label not in differing],
    }
    return "; ".join(f"{word}: {listed(paths, 8)}" for word, paths in sides.items() if paths)


def variant_rows(build: BuildResult) -> Iterator[str]:
    """Lists how often each output was seen, with the SHA-256 of its files that vary."""
    outputs = {run.digest: run.outputs for run in build.runs if run.outputs}
    files = [{(o.path, o.digest) for o in outputs.get(v.digest, ())} for v in build.variants]
    steady = set.intersection(*files) if len(files) > 1 else set()
    for variant, own in zip(build.variants[:MAX_VARIANTS], files, strict=False):
        for at, (path, digest) in enumerate(sorted(own - steady)[:MAX_VARIANTS]):
            yield f"{'' if at else f'×{variant.count}':4}{digest}  {path}"
    if build.variants[MAX_VARIANTS:]:
        yield f"and {counted(len(build.variants) - MAX_VARIANTS, 'more output')}"


def cause_sentence(diagnosis: Diagnosis | None) -> str:
    """Such as `heap layout; first visible after "SROA"`. Empty if nothing was tried."""
    if diagnosis is None or diagnosis.state is DiagnosisState.SKIPPED:
        return ""
    if diagnosis.state is DiagnosisState.PENDING:
        return "still being looked for"
    factors = " and ".join(factor.label for factor in diagnosis.factors) or "not found"
    if title := diagnosis.first_pass_title:
        return f'{factors}; first visible after "{title}" ({diagnosis.first_pass})'
    if diagnosis.first_pass:
        return f'{factors}; first visible after "{diagnosis.first_pass}"'
    return factors


def known_sentence(fault: KnownFault) -> str:
    fixed = f" (fixed in {fault.fixed_in})" if fault.fixed_in else ""
    return f"{'may be' if fault.tentative else 'resembles'} {fault.title}{fixed}"


def remedies(build: BuildReport) -> list[str]:
    """The diagnosis's advice, or without any, that of the faults which the build resembles."""
    found = build.diagnosis.remedies if build.diagnosis else []
    return list(dict.fromkeys(found or (fault.remedy for fault in build.known)))


def waiver_sentence(waiver: Waiver) -> str:
    until = f", until {waiver.expires}" if waiver.expires else ""
    return f"{waiver.reason} ({waiver.link}{until})"


def waived_sentences(problem: Problem, waivers: Mapping[Waiver, int]) -> list[str]:
    """The first few waivers that cover a problem, given how many of its builds each covers."""
    return [
        (f"{count:,} of {problem.count:,} builds: " if count < problem.count else "")
        + waiver_sentence(waiver)
        for waiver, count in list(waivers.items())[:10]
    ]


def unused_waiver_sentences(summary: Summary) -> Iterator[str]:
    """Which waivers have expired and, once every build is judged, which covered nothing."""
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


def problem_title(problem: Problem) -> str:
    if problem.count == 1:
        return problem.examples[0].name
    if isinstance(problem, FileProblem):
        return file_text.problem_title(problem)
    if problem.shipped:
        return f"{problem.count:,} builds differ from what ships: {problem.summary}"
    how = "differ between configurations" if problem.verdict is Verdict.DIFFERENT else "vary"
    return f"{problem.count:,} builds {how} in the same way"


def command_line(words: Sequence[str]) -> str:
    return shlex.join(words)


def toolchain_phrase(toolchain: ToolchainId) -> str:
    return f"{toolchain.name}: {toolchain.version}, toolchain id {toolchain.digest[:SHORT_DIGEST]}"


_ON_WINDOWS = "in a job object, which is no security boundary"


def scope_lead(summary: Summary) -> str:
    """Where the verdicts hold, up to the list of toolchains."""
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
    if isinstance(summary, FilesSummary):
        return [f"A is {summary.a}, and B is {summary.b}."]
    compiled = summary.finished - troubled(summary)
    if summary.with_debug_info or not compiled or summary.state is not JobState.DONE:
        return summary.notes
    return [
        *summary.notes,
        "No debug info was audited, and that is where builds most often vary. "
        "If you ship or cache it, audit with -Zi -Qembed_debug (dxc) or -g (clang).",
    ]


def counts_phrase(summary: Summary) -> str:
    """Such as `4 nondeterministic, 92 reproducible`."""
    verdicts = _COUNTED_VERDICTS if summary.shipped is None else _SHIPPED_VERDICTS
    return ", ".join(
        f"{summary.counts[verdict]:,} {words}"
        for verdict, words in verdicts.items()
        if summary.counts.get(verdict)
    )


def outcome_word(summary: Summary) -> str:
    if summary.state is JobState.DONE:
        return "Passed" if summary.passed else "Failed"
    return summary.state.capitalize()


def outcome_detail(summary: Summary) -> str:
    """What follows `outcome_word`: how far the job got, and what it found."""
    if isinstance(summary, FilesSummary):
        return file_text.outcome_detail(summary)
    builds = counted(summary.total, "build")
    if summary.state is JobState.QUEUED:
        text = f"{builds} waiting for a worker"
    elif summary.state is JobState.DONE:
        text = f"{builds} in {counted(summary.run_count, 'run')}"
    else:
        text = f"{summary.finished:,} of {builds} audited"
    found = [counts_phrase(summary)] if summary.counts else []
    if baseline := summary.baseline:
        new, fixed = (baseline.counts.get(each, 0) for each in (Standing.NEW, Standing.FIXED))
        old = sum(baseline.counts.get(each, 0) for each in OLD)
        found.insert(0, f"{new:,} new, {fixed:,} fixed, {old:,} already there")
    if waived := sum(problem.waived for problem in summary.problems):
        found.append(f"{waived:,} waived")
    if allowed := sum(problem.allowed for problem in summary.problems):
        found.append(f"{allowed:,} allowed by fail_on")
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
    said.append(conditions_sentence(summary))
    return [*filter(None, said), outcome_sentence(summary)]


def build_url(summary: Summary, number: int) -> str | None:
    """A build's page on the dashboard; None for a job that ran without a server."""
    return f"{summary.url}/builds/{number}" if summary.url else None


def bundle_url(summary: Summary, build: BuildReport) -> str | None:
    if not (summary.url and build.diagnosis and build.diagnosis.bundle):
        return None
    server = summary.url.removesuffix(f"/jobs/{summary.id}")
    return f"{server}/api/v1/jobs/{summary.id}/builds/{build.number}/bundle"
