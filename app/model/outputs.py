"""Decides which of a build's files are kept to show a difference, and which a job has proved."""

import posixpath
from collections.abc import Iterator

from app.model.report import BuildReport, JobState, Summary
from workers.model.results import Output, RunComparison, RunStatus

DIGEST = r"^[0-9a-f]{64}$"
"""The pattern of a SHA-256, under which each file is kept."""


def bundle_name(job_id: str, number: int) -> str:
    """Gives the name under which a build's bundle is downloaded."""
    return f"bundle-{job_id[:8]}-{number}.zip"


def kept_files(build: BuildReport) -> Iterator[tuple[str, str]]:
    """Gives a label and the digest of each compared output, and of the bundle."""
    files: dict[str, str] = {}
    for difference in build.differences:
        for label, digest in _compared(build, difference.comparison):
            # A build that varies and is also stale has two files for side B.
            is_taken = files.get(label, digest) != digest
            files[f"{difference.problem}-{label}" if is_taken else label] = digest
    yield from files.items()
    if build.diagnosis and build.diagnosis.bundle:
        yield "bundle.zip", build.diagnosis.bundle


def _compared(build: BuildReport, comparison: RunComparison | None) -> Iterator[tuple[str, str]]:
    runs = comparison.runs if comparison else ()
    for side, run in zip("ab", runs, strict=False):
        for output in build.runs[run - 1].outputs:
            yield f"{side}-{output.label}{posixpath.splitext(output.path)[1]}", output.digest
    if build.shipped and len(runs) == 1:
        shipped = {file.path: file.digest for file in build.shipped.files}
        for output in build.runs[runs[0] - 1].final_outputs():
            if digest := shipped.get(output.path):
                yield f"b-{output.label}{posixpath.splitext(output.path)[1]}", digest


def is_proved(summary: Summary, build: BuildReport) -> bool:
    """Tells whether every run of a build gave the same files, whether or not they are final.

    A waiver, `fail_on` or a baseline lets a job pass, but proves nothing. Nor does a job that has
    not finished, since more runs may yet overturn a verdict.
    """
    is_clean = build.passed and build.verdict.is_clean and not build.waiver
    return is_clean and summary.state is JobState.DONE


def proved_outputs(summary: Summary, build: BuildReport) -> list[Output]:
    """Gives the final files that every run of a build left alike."""
    runs = [r for r in build.runs if r.side == "a" and r.status is RunStatus.OK and r.outputs]
    if not (runs and is_proved(summary, build)):
        return []
    steady = set.intersection(*({(o.path, o.digest) for o in r.final_outputs()} for r in runs))
    outputs = [o for o in runs[0].final_outputs() if o.final and (o.path, o.digest) in steady]
    if summary.coverage:
        outputs = [output for output in outputs if summary.coverage.is_final(output.path)]
    if build.shipped:  # What only a later step reads need not have been shipped.
        compared = {file.path for file in build.shipped.files}
        return [output for output in outputs if output.path in compared]
    return outputs
