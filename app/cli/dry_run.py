"""Prints what `--dry-run` shows: a job's builds, what it skips, and its files."""

import shlex
from collections.abc import Iterator

from app.inputs.job import Job
from app.reports.forms import Format
from app.reports.terminal import Line, Style, print_json, print_lines
from bitcode.wording import counted


def print_job(job: Job, form: Format) -> None:
    if form is not Format.JSON:
        print_lines(_listing(job))
        return
    builds = [build.model_dump() for build in job.builds]
    files = {"files": job.selection.files, "shipped": [*job.shipped]}
    omitted = job.options.model_dump(include={"skipped", "skipped_count", "left_out"})
    print_json({"builds": builds, **files, **omitted})


def _listing(job: Job) -> Iterator[Line]:
    left_out = f", and {job.options.left_out:,} left out" * bool(job.options.left_out)
    yield Line((counted(len(job.builds), "build") + left_out, Style.BOLD))
    for build in job.builds:
        yield Line(build.name, indent=2)
        enter = f"cd {shlex.quote(build.directory)} && " * (build.directory != ".")
        enter += "".join(f"{name}={shlex.quote(value)} " for name, value in build.env.items())
        yield from (Line((enter + shlex.join(s), Style.DIM), indent=4) for s in build.steps)
    if job.options.skipped_count:
        yield Line((counted(job.options.skipped_count, "skipped command"), Style.BOLD))
    for skipped in job.options.skipped:
        yield Line(skipped.command, indent=2)
        yield Line((skipped.reason, Style.DIM), indent=4)
    yield Line((job.selection.describe(), Style.BOLD))
    yield from (Line(path, indent=2) for path in job.selection.files)
    if job.options.against_shipped:
        yield Line((counted(len(job.shipped), "shipped file"), Style.BOLD))
        yield from (Line(path, indent=2) for path in job.shipped)
