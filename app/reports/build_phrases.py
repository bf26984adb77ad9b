"""The plain-text sentences about one build, which the reports, the dashboard and Slack share."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from app.model.baseline import Standing
from app.model.problems import Problem
from app.model.report import BuildReport, JobState, Summary, first_words, script_of
from app.policy import Waiver
from app.reports.comparison_text import IMPACT_PHRASES, headline
from bitcode.comparison import Impact
from bitcode.wording import clipped, counted, listed
from workers.commands.words import under_root
from workers.compilers.arguments import Use
from workers.compilers.families import guess_family, installed_family
from workers.model.conditions import Factor
from workers.model.diagnosis import Diagnosis, DiagnosisState, Reduction
from workers.model.results import BuildResult, RunStatus, ToolchainId, Verdict

MAX_VARIANTS = 3
COUNTED_VERDICTS = {
    Verdict.NONDETERMINISTIC: "nondeterministic",
    Verdict.DIFFERENT: "different between configurations",
    Verdict.FAILED: "failed to compile",
    Verdict.ERROR: "could not be audited",
    Verdict.REPRODUCIBLE: "reproducible",
    Verdict.SAME: "the same in both configurations",
}
SHIPPED_VERDICTS = COUNTED_VERDICTS | {
    Verdict.DIFFERENT: "different from what ships",
    Verdict.SAME: "the same as what ships",
}
_MAX_STEPS = 8
_ERROR_LINE = re.compile(r"\berror\b[^:]{0,20}:", re.IGNORECASE)
_COMPILER_PLACE = re.compile(r"(.{1,300}?):([0-9]{1,9}):")
_ONLY_STATUS = re.compile(r"exited with status \d+\.$")


def impact_phrase(impact: Impact) -> str:
    return IMPACT_PHRASES[impact]


def verdict_sentence(build: BuildResult) -> str:
    """Such as `2 outputs in 8 runs; debug info only: the code is identical`."""
    if build.verdict.is_trouble:
        return f"{runs_phrase(build)}: {failure_reason(build)}"
    if build.comparison and not build.comparison.identical and shows_impact(build):
        return f"{runs_phrase(build)}; {headline(build.comparison)}"
    return runs_phrase(build)


def runs_phrase(build: BuildResult) -> str:
    """What the runs showed, without the impact, and where they are from if any is reused."""
    if not (reused := sum(run.job is not None for run in build.runs)):
        return _what_runs_showed(build)
    jobs = counted(len({run.job for run in build.runs}), "job")
    hosts = counted(len({run.host for run in build.runs}), "host")
    share = "reused" if reused == len(build.runs) else f"{counted(reused, 'run')} reused"
    return f"{_what_runs_showed(build)}, in {jobs}, on {hosts} ({share})"


def shared_phrase(builds: Sequence[BuildResult]) -> str:
    """Says what is true of all these builds, which have one verdict and no difference."""
    runs = [sum(run.status is RunStatus.OK for run in build.runs) for build in builds]
    if builds[0].verdict is Verdict.REPRODUCIBLE and min(runs) < max(runs):
        return f"identical in {min(runs)} to {max(runs)} runs"
    return _what_runs_showed(builds[0])


def _what_runs_showed(build: BuildResult) -> str:
    runs = [run for run in build.runs if run.status is not RunStatus.STOPPED]
    match build.verdict:
        case Verdict.FAILED if not are_compilers(build.toolchains):
            return "failed"
        case Verdict.REPRODUCIBLE:
            return f"identical in {counted(len(runs), 'run')}"
        case Verdict.NONDETERMINISTIC if compiles_sometimes(build):
            compiled = sum(run.status is RunStatus.OK for run in runs)
            verb = "compiled" if are_compilers(build.toolchains) else "succeeded"
            return f"{verb} in only {compiled} of {counted(len(runs), 'run')}"
        case Verdict.NONDETERMINISTIC if repeats := _agreeing_repeats(build):
            return f"identical in {counted(repeats, 'repeat')}, but unlike the recorded run"
        case Verdict.NONDETERMINISTIC:
            sides = {side: [run.digest for run in runs if run.side == side] for side in "ab"}
            side, digests = max(sides.items(), key=lambda item: len(set(item[1])))
            seen, total = len(set(digests)), counted(len(digests), "run")
            if seen < 2 and build.witness:
                return f"identical in {total}, but unlike an earlier job's output"
            where = f" of side {side.upper()}" if build.commands_b else ""
            return f"{counted(seen, 'output')} in {total}{where}"
    return (SHIPPED_VERDICTS if build.shipped else COUNTED_VERDICTS)[build.verdict]


def are_compilers(toolchains: Sequence[ToolchainId]) -> bool:
    """Tells whether what these programs do may be called compiling."""
    return bool(toolchains) and not any(installed_family(t.name).opaque for t in toolchains)


def _agreeing_repeats(build: BuildResult) -> int:
    """Counts our own runs, if there are several, and only the recorded run is unlike them."""
    ours = [r.digest for r in build.runs if not r.recorded and r.status is not RunStatus.STOPPED]
    recorded = {run.digest for run in build.runs if run.recorded}
    return len(ours) if len(ours) > 1 and len({*ours}) == 1 and recorded - {*ours} else 0


def shows_impact(build: BuildResult) -> bool:
    """Whether there were two outputs to compare, so that the impact says something."""
    return not compiles_sometimes(build)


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


def outputs_phrase(build: BuildReport) -> str:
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
    if build.rulings:  # The rest may be in another of its differences.
        del sides["identical"]
    return "; ".join(f"{word}: {listed(paths, 8)}" for word, paths in sides.items() if paths)


def chain_steps(build: BuildResult) -> list[str]:
    """Gives the way from the fault to a final file. Of a long one, it keeps both ends."""
    chain = build.chain
    if len(chain) <= _MAX_STEPS:
        return chain
    return [*chain[:4], f"… {len(chain) - 7:,} more …", *chain[-3:]]


def affects_phrase(build: BuildResult, most: int) -> str:
    """Lists the other files that differ because of a build, unless its chain has shown them all."""
    return "" if {*build.affects} <= {*chain_steps(build)} else listed(build.affects, most)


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


def factors_phrase(factors: Sequence[Factor]) -> str:
    """Joins labels. Three or more take semicolons, since a label may hold a comma or "and"."""
    return ("; " if len(factors) > 2 else " and ").join(factor.label for factor in factors)


def cause_sentence(diagnosis: Diagnosis | None) -> str:
    """Such as `heap layout; first visible after "SROA"`. Empty if nothing was tried."""
    if diagnosis is None or diagnosis.state is DiagnosisState.SKIPPED:
        return ""
    if diagnosis.state is DiagnosisState.PENDING:
        return "still being looked for"
    factors = factors_phrase(diagnosis.factors) or "not found"
    if title := diagnosis.first_pass_title:
        return f'{factors}; first visible after "{title}" ({diagnosis.first_pass})'
    if diagnosis.first_pass:
        return f'{factors}; first visible after "{diagnosis.first_pass}"'
    return factors


def why_no_cause(build: BuildReport, summary: Summary) -> str:
    """Says why a build that varies was not diagnosed. It is empty for any other build."""
    found = build.diagnosis
    if not found or found.state is not DiagnosisState.SKIPPED or found.notes or found.note_facts:
        return ""
    if summary.state is not JobState.DONE:
        return ""
    if build.waiver:
        return "It was not looked for, since a waiver covers this build."
    if summary.diagnosis_seconds == 0:
        return "It was not looked for, since this job gave no time to diagnosis."
    if build.standing is Standing.ALREADY_THERE:
        return "It was not looked for, since the baseline has this problem too."
    return "It was not looked for, since only a few builds of each problem are diagnosed."


def remedies(build: BuildReport) -> list[str]:
    """The diagnosis's advice, or without any, that of the faults which the build resembles."""
    found = build.diagnosis.remedies if build.diagnosis else []
    return list(dict.fromkeys(found or (fault.remedy for fault in build.known)))


def reduction_phrase(found: Reduction) -> str:
    """Gives the sizes before and after. The result has a statement a line, so lines can grow."""
    if found.line_count < found.original_line_count:
        return f"{counted(found.original_line_count, 'line')} down to {found.line_count:,}"
    return f"{counted(found.line_count, 'line')}, from an input of {found.original_line_count:,}"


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


def command_line(words: Sequence[str]) -> str:
    """Gives what a user would type, which for make's `/bin/sh -c LINE` is the line itself."""
    is_shell = len(words) == 3 and words[0] in ("/bin/sh", "sh") and words[1] == "-c"
    return words[2] if is_shell else shlex.join(words)


def build_url(summary: Summary, number: int) -> str | None:
    """A build's page on the dashboard; None for a job that ran without a server."""
    return f"{summary.url}/builds/{number}" if summary.url else None


def bundle_url(summary: Summary, build: BuildReport) -> str | None:
    if not (summary.url and build.diagnosis and build.diagnosis.bundle):
        return None
    server = summary.url.removesuffix(f"/jobs/{summary.id}")
    return f"{server}/api/v1/jobs/{summary.id}/builds/{build.number}/bundle"


def source_of(build: BuildResult) -> str | None:
    """Gives a build's script or first source, or else its first output, from the source root."""
    words, named = first_words(build), [script_of(build)]
    if words and not (family := guess_family(words)).opaque:
        named += (each.value for each in family.read(words[1:]) if each.use is Use.SOURCE)
    sources = (under_root(path, build.directory) for path in named if path)
    written = (output.path for run in build.runs for output in run.outputs)
    return next(filter(None, chain(sources, written)), None)


def line_in(source: str, build: BuildResult) -> int:
    """The first line of `source` that a finding or the compiler's error names; else 1."""
    findings = build.comparison.findings if build.comparison else ()
    named = [(place.file, place.line) for finding in findings for place in finding.locations]
    if error := _COMPILER_PLACE.match(failure_reason(build)):
        named.append((error[1], int(error[2])))
    lines = (n for file, n in named if n > 0 and under_root(file, build.directory) == source)
    return next(lines, 1)
