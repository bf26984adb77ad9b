"""Decides which files a job has proved, for its checksums, saved outputs and attestation alike."""

from app.judging.report import BuildReport, JobState, Summary
from workers.model.results import Output, RunStatus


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
