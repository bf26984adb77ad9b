"""Names the first pass after which two runs differ, from the compiler's own dumps."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from tempfile import TemporaryFile

from bitcode.wording import clipped
from workers.diagnosis.dumps import Dumps
from workers.diagnosis.experiment import Experiment, ExperimentError, Trial, TrialPair, layouts
from workers.model.conditions import Conditions

MAX_RUNS = 32
_EXCERPT_LINES = 16
_CONTEXT = 2
_WINDOW = 60

_TITLED = re.compile(r"(?P<title>.+) \((?P<name>[\w.-]+)\)")


@dataclass(frozen=True, slots=True)
class PassFinding:
    name: str | None = None
    excerpt: list[str] = field(default_factory=list)
    note: str = ""
    title: str | None = None
    before: list[str] = field(default_factory=list)
    """The last dump on which the two runs agree."""


def find_pass(experiment: Experiment, pair: TrialPair, flags: Iterable[str] = ()) -> PassFinding:
    """Names the first pass after which the dumps of two runs differ.

    Printing changes the heap, so two runs that end differently must be found anew.
    """
    step = pair.step
    family, name = experiment.recipe.steps[step - 1].family, experiment.recipe.commands[step - 1][0]
    if not family.dump_flags:
        return PassFinding(note=f"No pass can be named: {name} prints no dumps.")
    experiment = experiment.with_flags([*family.dump_flags, *flags], step)

    def run(conditions: Conditions, dumps: Dumps) -> Trial:
        trial = experiment.run(conditions, step=step, on_stderr=dumps.feed)
        dumps.finish()
        return trial

    with TemporaryFile() as file_a:
        first = run(pair.a.conditions, a := Dumps(file_a, family))
        if not a.dumps:
            raise ExperimentError("The compiler printed no dumps.")
        for conditions in islice(_rivals(pair), MAX_RUNS):
            with TemporaryFile() as file_b:
                other = run(conditions, b := Dumps(file_b, family))
                if other.digest != first.digest and TrialPair(first, other).step == step:
                    return _first_difference(a, b, family.first_dumps)
    raise ExperimentError(f"With dumps on, {MAX_RUNS} more runs all gave one output.")


def _rivals(pair: TrialPair) -> Iterator[Conditions]:
    yield pair.b.conditions
    yield from layouts(pair.b.conditions)


def _first_difference(a: Dumps, b: Dumps, first_dumps: tuple[str, ...]) -> PassFinding:
    begun = False
    for index, (x, y) in enumerate(zip_longest(a.dumps, b.dumps)):
        name = (x or y).name
        if x and y and x.digest == y.digest:
            begun = begun or name.endswith(first_dumps[-1:])
            continue
        excerpt = _excerpt(a.lines(x), b.lines(y))
        if not begun and name.endswith(first_dumps):
            note = "The runs differ before any pass: the cause is in the front end or its input."
            return PassFinding(None, excerpt, note)
        note = "" if index else "That is the first pass, so the cause may lie before it."
        before = a.lines(a.dumps[index - 1])[1:] if index else []
        if titled := _TITLED.fullmatch(name):
            return PassFinding(titled["name"], excerpt, note, titled["title"], before)
        return PassFinding(name, excerpt, note, before=before)
    return PassFinding(
        note="The runs differ after none of the passes: the difference arises as the output is "
        "written, or in something that dumps do not show."
    )


def _excerpt(a: list[str], b: list[str]) -> list[str]:
    """A unified diff of a window at the first difference. A whole dump could take minutes."""
    if not a or not b:
        return []
    at = next((n for n, (x, y) in enumerate(zip_longest(a, b)) if x != y), 0)
    window = slice(max(at - _CONTEXT, 0), at + _WINDOW)
    diff = difflib.unified_diff(a[window], b[window], n=_CONTEXT, lineterm="")
    return list(islice(_tidied(islice(diff, 2, None), a[0]), _EXCERPT_LINES))


def _tidied(diff: Iterable[str], heading: str) -> Iterator[str]:
    """The window's line numbers would mislead, and a long run of `-` would crowd out the `+`."""
    title, run, previous = f" {heading.strip('*;#: ')}", 0, ""
    for line in diff:
        run, previous = run + 1 if line[0] == previous else 1, line[0]
        if line.startswith("@@"):
            line, title = f"@@{title}", ""
        if run <= _EXCERPT_LINES // 4:
            yield clipped(line.replace("\0", ""), 240)
