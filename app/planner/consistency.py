"""Keeps a job's results consistent when workers differ, or a compiler changes under one."""

from collections.abc import Iterable

from app.judging.report import BuildReport, Summary
from bitcode.comparison import Finding, Impact, Kind
from workers.audit.problem import fingerprint
from workers.model.results import BuildResult, RunComparison, ToolchainId, Verdict, Witness


def unpinned(summary: Summary, toolchains: Iterable[ToolchainId]) -> str | None:
    """Says why these toolchains are not the job's. A name's first result pins its digest."""
    pinned = {toolchain.name: toolchain.digest for toolchain in summary.toolchains}
    for name, digest in ((each.name, each.digest) for each in toolchains if each.digest):
        if pinned.get(name, digest) != digest:
            return (
                f"This job began with {name} at digest {pinned[name]:.12}, and this build found it "
                f"at {digest:.12}. Give every worker the same {name}, and run the job again."
            )
    return None


def accounts_for(result: BuildResult, witness: Witness) -> bool:
    """Tells whether a result is about the witness's inputs, and has counted it against them."""
    return result.inputs == witness.inputs and result.verdict is Verdict.NONDETERMINISTIC


def contradicted(earlier: BuildReport, witness: Witness, reason: str) -> BuildResult:
    """Makes the result for a contradiction between two jobs that no further runs looked into."""
    summary = f"job {witness.job} on {witness.host} got another output from the same inputs"
    finding = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "file", "RUN", 1, summary)
    comparison = RunComparison(False, Impact.UNKNOWN, findings=(finding,))
    changes = {
        "verdict": Verdict.NONDETERMINISTIC,
        "comparison": comparison,
        "problem": fingerprint(comparison),
        "witness": witness,
        "notes": [*earlier.notes, f"The two outputs could not be compared. {reason}"],
    }
    return earlier.model_copy(update=changes)
