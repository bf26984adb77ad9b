"""Says what a build's audit did not run or compare, in words that a job's builds can share."""

from collections.abc import Iterator, Sequence

from workers.audit.series import Series
from workers.commands.paths import under_root

MAX_LISTED = 100


def not_compared(sides: Sequence[Series]) -> list[str]:
    """Lists the files that runs wrote and that were left out, however many."""
    attempts = (attempt for series in sides for attempt in series.attempts)
    return [*{path: None for attempt in attempts for path in attempt.left_out}]


def omissions(sides: Sequence[Series]) -> Iterator[str]:
    """Yields a sentence for each thing that was left out. Some come more than once."""
    for series in sides:
        yield from _of_options(series)
        yield from (why for attempt in series.attempts for why in attempt.left_out.values())
        yield from _of_optional_outputs(series)
    if len(not_compared(sides)) > MAX_LISTED:
        yield f"Only the first {MAX_LISTED} of the files that were not compared are listed."


def _of_options(series: Series) -> Iterator[str]:
    for step, toolchain in zip(series.recipe.steps, series.recipe.toolchains, strict=True):
        if step.dropped:
            options = ", ".join(sorted(step.dropped))
            yield f"Options that only write a depfile or a log were dropped: {options}."
        if toolchain.library:
            given = {argument.option for argument in step.family.read(step.words[1:])}
            if ignored := ", ".join(sorted(given & {*toolchain.library.ignored_options})):
                yield f"Options on which only the executable acts were dropped: {ignored}."


def _of_optional_outputs(series: Series) -> Iterator[str]:
    recipe = series.recipe
    if sample := next((attempt for attempt in series.attempts if attempt.files), None):
        written = {*sample.left_out, *(output.path for output in sample.run.outputs)}
        for output in (o for step in recipe.steps if not step.asides for o in step.outputs):
            if output.optional and under_root(output.path, recipe.directory) not in written:
                yield f"The compiler wrote no `{output.role}` output, as it need not."
