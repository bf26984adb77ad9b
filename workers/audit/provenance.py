"""Keeps what a pass can later be shown by: the digests of a build's sources, and its outputs."""

from contextlib import suppress

from workers.audit.context import JobContext
from workers.audit.recipe import Recipe
from workers.audit.series import Series
from workers.commands.paths import under_root
from workers.digests import file_digest
from workers.model.results import BuildResult


def source_digests(recipe: Recipe, context: JobContext) -> dict[str, str]:
    """Gives the SHA-256 of each of the job's files that the commands name."""
    digests = {}
    named = (under_root(path, recipe.directory) for step in recipe.steps for path in step.inputs)
    for path in filter(None, named):
        # A step may read what an earlier one made, which is not among the sources.
        with suppress(OSError):
            digests[path] = file_digest(context.sources / path)
    return digests


def keep_outputs(series: Series, result: BuildResult, context: JobContext) -> None:
    """Leaves the outputs of a build that passed among the job's artifacts."""
    if not result.verdict.is_clean:
        return
    try:
        for attempt in series.with_files.values():
            for output in attempt.run.final_outputs():
                attempt.files[output.label].store(context.artifacts)
    except OSError as error:  # The verdict stands without its files.
        result.notes.append(f"Some outputs could not be kept: {error.strerror}.")
