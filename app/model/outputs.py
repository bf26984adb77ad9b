"""Decides which of a build's files are kept to show a difference, and which a job has proved."""

import posixpath
from collections.abc import Iterator

from app.model.report import BuildReport, JobState, Summary
from workers.model.results import Output, RunStatus

DIGEST = r"^[0-9a-f]{64}$"
"""The pattern of a SHA-256, under which each file is kept."""


def bundle_name(job_id: str, number: int) -> str:
    """Gives the name under which a build's bundle is downloaded."""
    return f"bundle-{job_id[:8]}-{number}.zip"


def kept_files(build: BuildReport) -> Iterator[tuple[str, str]]:
    """Gives a label and the digest of each compared output, and of the bundle."""
    for side, run in zip("ab", build.comparison.runs if build.comparison else (), strict=False):
        for output in build.runs[run - 1].outputs:
            yield f"{side}-{output.label}{posixpath.splitext(output.path)[1]}", output.digest
    if build.shipped and build.comparison and len(build.comparison.runs) == 1:
        shipped = {file.path: file.digest for file in build.shipped.files}
        for output in build.runs[build.comparison.runs[0] - 1].final_outputs():
            if digest := shipped.get(output.path):
                yield f"b-{output.label}{posixpath.splitext(output.path)[1]}", digest
    if build.diagnosis and build.diagnosis.bundle:
        yield "bundle.zip", build.diagnosis.bundle


def proved_outputs(summary: Summary, build: BuildReport) -> list[Output]:
    """Gives the files that every run of a build left, or none if its verdict is anything less.

    A waiver, `fail_on` or a baseline lets a job pass, but proves nothing. Nor does a job that has
    not finished, since more runs may yet overturn a verdict.
    """
    if summary.state is not JobState.DONE or build.waiver or not build.passed:
        return []
    if not build.verdict.is_clean:
        return []
    runs = (run for run in build.runs if run.side == "a" and run.status is RunStatus.OK)
    outputs = next((run.final_outputs() for run in runs if run.outputs), [])
    if build.shipped:  # What only a later step reads need not have been shipped.
        compared = {file.path for file in build.shipped.files}
        return [output for output in outputs if output.path in compared]
    return outputs
