"""Names the first pass after which two runs differ, from the compiler's own dumps."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from tempfile import TemporaryFile

from bitcode.wording import clipped
from workers.audit.conditions import Conditions
from workers.commands.words import Family
from workers.diagnosis.dumps import Dumps, differing
from workers.diagnosis.lab import ExperimentError, Lab, Pair, Trial, layouts

MOST_RUNS = 32
_EXCERPT_LINES = 16
_CONTEXT = 2
_WINDOW = 60

# What must stand before an option of LLVM's for the compiler to pass it on.
_PASSES_ON = {Family.DXC: [], Family.CLANG: ["-mllvm"], Family.OPT: []}


@dataclass(frozen=True, slots=True)
class PassFinding:
    name: str | None = None
    excerpt: list[str] = field(default_factory=list)
    note: str = ""
    """What was found instead of a name."""
    is_first: bool = False
    """Whether no other pass had run by then."""


def find_pass(lab: Lab, pair: Pair) -> PassFinding:
    toolchain = lab.recipe.toolchains[pair.step - 1]
    if toolchain.family not in _PASSES_ON:
        return PassFinding(note=f"No pass can be named: {toolchain.name} prints no dumps.")
    after = _compare_dumps(lab, pair, "-print-after-all")
    if after.is_first:
        with suppress(ExperimentError):  # Older releases of DXC lack this option.
            before = _compare_dumps(lab, pair, "-print-before-all")
            if before.is_first:
                note = "The runs differ before any pass: the front end or its input is the cause."
                return PassFinding(excerpt=before.excerpt, note=note)
    return after


def _compare_dumps(lab: Lab, pair: Pair, option: str) -> PassFinding:
    """Printing changes the heap, so two runs that end differently must be found anew."""
    step = pair.step
    lab = lab.with_flags([*_PASSES_ON[lab.recipe.toolchains[step - 1].family], option], step)

    def run(conditions: Conditions, dumps: Dumps) -> Trial:
        trial = lab.run(conditions, step=step, on_stderr=dumps.feed)
        dumps.finish()
        return trial

    with TemporaryFile() as file_a:
        first = run(pair.a.conditions, a := Dumps(file_a))
        if not a.dumps:
            raise ExperimentError(f"The compiler printed no dumps with {option}.")
        for conditions in islice(_rivals(pair), MOST_RUNS):
            with TemporaryFile() as file_b:
                other = run(conditions, b := Dumps(file_b))
                if other.digest != first.digest and Pair(first, other).step == step:
                    return _first_difference(a, b)
    raise ExperimentError(f"With {option}, {MOST_RUNS} more runs all gave one output.")


def _rivals(pair: Pair) -> Iterator[Conditions]:
    yield pair.b.conditions
    yield from layouts(pair.b.conditions)


def _first_difference(a: Dumps, b: Dumps) -> PassFinding:
    found = next(differing(a, b), None)
    if found is None:
        return PassFinding(
            note=f"The runs differ after none of {len(a.dumps):,} passes: the difference arises "
            "as the output is written, or in something that dumps do not show."
        )
    index, x, y = found
    dump = x or y
    assert dump
    # A pipeline starts anew on each function, so its first pass comes round again and again.
    first = a.dumps[0].name
    is_first = index == 0 or (dump.name == first and first.endswith("(verify)"))
    return PassFinding(dump.name, _excerpt(a.lines(x), b.lines(y)), is_first=is_first)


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
    title, run, previous = f" {heading.rpartition('***')[0]}***", 0, ""
    for line in diff:
        run, previous = run + 1 if line[0] == previous else 1, line[0]
        if line.startswith("@@"):
            line, title = f"@@{title}", ""
        if run <= _EXCERPT_LINES // 4:
            yield clipped(line.replace("\0", ""), 240)
