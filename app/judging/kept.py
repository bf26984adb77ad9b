"""Names the files that are kept of a build that differs."""

import posixpath
from collections.abc import Iterator

from app.judging.report import BuildReport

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
