"""Finds where in a list of toolchains a build starts or stops differing, or its output changes."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise

from bitcode.comparison import Comparison, Impact
from workers.audit.problem import fingerprint
from workers.diagnosis.repeats import (
    FAILURES,
    Sampler,
    Subject,
    Trial,
    check_compiles,
    check_sides,
    disagreement,
    open_experiment,
    runs_to_clear,
)
from workers.errors import TroubleError
from workers.model.diagnosis import REPLAY_RUNS, BisectedToolchain, Bisection
from workers.model.notes import Note, NoteKind
from workers.model.results import Verdict
from workers.toolchains.toolchain import Toolchain

_FIRST_LOOK = 8
_RATE_RUNS = 20
_MAX_RATE_RUNS = 200
_RARE_OUTPUTS = 4
"""A rate is measured until this many runs have given another output than the commonest."""

OnProgress = Callable[[str], None]


def bisect(
    subject: Subject,
    toolchains: Sequence[Toolchain],
    *,
    runs: int = REPLAY_RUNS,
    on_progress: OnProgress = lambda detail: None,
) -> Bisection:
    """Looks for a toolchain that differs from itself, in up to `runs` runs at each end.

    If there is none, and no bundle says that there should be, outputs are compared instead.
    """
    with ExitStack() as stack:
        probes = [_Probe(subject, toolchain, stack, on_progress) for toolchain in toolchains]
        found = Bisection(name=subject.build.name, toolchains=[], boundary=None)
        if _find_fault(probes, runs):
            _bisect_fault(probes, found)
        elif subject.sides:
            found.note_facts.append(Note(kind=NoteKind.NO_TOOLCHAIN_VARIES))
        else:
            _bisect_output(probes, found)
        found.toolchains = [probe.summary() for probe in probes]
        return found


class _Probe:
    """All the runs with one toolchain. One that cannot compile the input has a `failure`."""

    def __init__(
        self, subject: Subject, toolchain: Toolchain, stack: ExitStack, on_progress: OnProgress
    ) -> None:
        self.name, self.failure = toolchain.name, ""
        self.verdict: Verdict | None = None
        self.impact: Impact | None = None
        self._subject, self._toolchain = subject.with_toolchain(toolchain), toolchain
        self._stack, self._on_progress = stack, on_progress
        self._sampler: Sampler | None = None
        self._comparison: Comparison | None = None

    @property
    def trials(self) -> list[Trial]:
        return self._sampler.trials if self._sampler else []

    @property
    def digests(self) -> list[str | None]:
        return [trial.digest for trial in self.trials]

    @property
    def differs(self) -> bool:
        return not self.failure and len(set(self.digests)) > 1

    def works(self) -> bool:
        self.run(2)
        return not self.failure

    def run(self, total: int, *, until_it_differs: bool = True) -> None:
        try:
            while not self.failure and len(self.trials) < total:
                if until_it_differs and self.differs:
                    return
                self._on_progress(f"run {len(self.trials) + 1:,} with {self.name}")
                sampler = self._sampler = self._sampler or self._open()
                sampler.extend(min(total, len(self.trials) + self._subject.context.parallel))
                if not any(self.digests):
                    check_compiles(sampler.extend(FAILURES))
        except TroubleError as error:
            self.failure = str(error)

    def measure(self) -> None:
        """Makes enough runs with a faulty toolchain to know its rate."""
        for total in range(_RATE_RUNS, _MAX_RATE_RUNS + 1, _RATE_RUNS):
            self.run(total, until_it_differs=False)
            if len(self.trials) - max(Counter(self.digests).values()) >= _RARE_OUTPUTS:
                return

    def compare(self, other: "_Probe") -> Comparison:
        assert self._sampler
        return self._sampler.experiment.compare(self.trials[0], other.trials[0])

    def fault(self) -> Comparison:
        """Explains how two of its own runs differ."""
        assert self._sampler
        first = self.trials[0]
        other = next(trial for trial in self.trials if trial.digest != first.digest)
        self._comparison = self._comparison or self._sampler.experiment.compare(first, other)
        return self._comparison

    def summary(self) -> BisectedToolchain:
        plain = Verdict.NONDETERMINISTIC if self.differs else Verdict.REPRODUCIBLE
        verdict = self.verdict or (plain if self.trials else None)
        return BisectedToolchain(
            name=self.name,
            verdict=Verdict.FAILED if self.failure else verdict,
            run_count=len(self.trials),
            version=self._toolchain.identity().version if self._sampler else "",
            output_count=len({*filter(None, self.digests)}),
            problem=fingerprint(self.fault()) if self.differs else None,
            impact=self.impact,
            message=self.failure,
        )

    def _open(self) -> Sampler:
        subject = self._subject
        self._toolchain.identity()
        opening = open_experiment(subject.build, subject.context, subject.options.timeout)
        experiment, sides = (
            self._stack.enter_context(opening),
            subject.sides or subject.audit_sides(),
        )
        check_sides(experiment, sides)
        return self._stack.enter_context(Sampler(experiment, sides))


def _ends(probes: list[_Probe]) -> list[_Probe]:
    """Gives the first and the last that compile the input, or none unless those are two."""
    first, last = (next(filter(_Probe.works, order), None) for order in (probes, probes[::-1]))
    return [first, last] if first and last and first is not last else []


def _find_fault(probes: list[_Probe], runs: int) -> bool:
    ends, glance = _ends(probes), min(_FIRST_LOOK, runs)
    for group, total in ((ends, glance), (probes, glance), (ends, runs)):
        for probe in group:
            probe.run(total)
            if probe.differs:
                return True
    return False


def _bisect_fault(probes: list[_Probe], found: Bisection) -> None:
    """Finds where the fault comes or goes.

    The rarer a fault, the more runs it takes to call a toolchain clean. So the search starts again
    whenever it meets a toolchain in which the fault is rarer than before.
    """

    def clean_runs() -> int:
        faulty = [probe for probe in probes if probe.differs]
        for probe in faulty:
            probe.measure()
        found.rate = round(min((disagreement(p.digests) for p in faulty), default=0), 3)
        return max((runs_to_clear(probe.digests) for probe in faulty), default=0)

    def is_faulty(probe: _Probe) -> bool:
        probe.run(clean_runs())
        return probe.differs

    before, pair = None, None
    while (state := [(len(probe.trials), probe.failure) for probe in probes]) != before:
        before, pair = state, _boundary(probes, is_faulty)
        for probe in probes:
            if probe.trials:
                is_faulty(probe)
    found.clean_runs = clean_runs()
    if pair:
        found.comparison = next(probe for probe in pair if probe.differs).fault()
    elif _ends(probes):
        found.note_facts.append(Note(kind=NoteKind.EVERY_TOOLCHAIN_VARIES))
    _conclude(probes, pair, found, lambda probe: probe.differs)


def _bisect_output(probes: list[_Probe], found: Bisection) -> None:
    """Finds where the output changes.

    Most releases write their version into it, so a change counts only if it is as grave as that
    between the two ends.
    """
    if not (ends := _ends(probes)):
        return
    first, gravest = ends[0], min(ends[0].compare(ends[1]).impact.rank, Impact.CODE.rank)

    def has_changed(probe: _Probe) -> bool:
        probe.impact = probe.impact or first.compare(probe).impact
        changed = probe.impact is not Impact.NONE and probe.impact.rank >= gravest
        probe.verdict = Verdict.DIFFERENT if changed else Verdict.SAME
        return changed

    if pair := _boundary(probes, has_changed):
        found.comparison = pair[0].compare(pair[1])
    else:
        found.note_facts.append(Note(kind=NoteKind.ALL_TOOLCHAINS_AGREE))
    for probe in filter(_Probe.works, probes):
        has_changed(probe)
    _conclude(probes, pair, found, has_changed)


def _boundary(probes: list[_Probe], test: Callable[[_Probe], bool]) -> tuple[_Probe, _Probe] | None:
    """Gives two neighbours, of those that work, on which the test disagrees."""
    if not (ends := _ends(probes)):
        return None
    low, high = map(probes.index, ends)
    start = test(probes[low])
    if start == test(probes[high]):
        # The ends agree, so no half can be ruled out: try each toolchain between them in turn.
        others = (at for at in range(low, high) if probes[at].works() and test(probes[at]) != start)
        if (high := next(others, low)) == low:
            return None
    while between := [at for at in range(low + 1, high) if not probes[at].failure]:
        middle = between[(len(between) - 1) // 2]
        if probes[middle].works():
            low, high = (middle, high) if test(probes[middle]) == start else (low, middle)
    return probes[low], probes[high]


def _conclude(
    probes: list[_Probe],
    pair: tuple[_Probe, _Probe] | None,
    found: Bisection,
    test: Callable[[_Probe], bool],
) -> None:
    if pair is None:
        return
    found.boundary = pair[0].name, pair[1].name
    if between := probes[probes.index(pair[0]) + 1 : probes.index(pair[1])]:
        names = tuple(probe.name for probe in between)
        found.note_facts.append(Note(kind=NoteKind.BOUNDARY_UNCERTAIN, names=names))
    tried = [probe for probe in probes if probe.trials and not probe.failure]
    for a, b in pairwise(tried):
        if test(a) != test(b) and (a, b) != pair:
            found.note_facts.append(Note(kind=NoteKind.ANOTHER_BOUNDARY, names=(a.name, b.name)))
