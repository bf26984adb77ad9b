"""Problems, which are kinds of difference, and the causes by which reports present them.

One fault can show as several problems, and unrelated faults can share a problem's id. Waivers hold
the ids, so those stay as they are, and `by_cause` regroups the builds for people.
"""

from collections.abc import Iterable, Sequence

from pydantic import BaseModel, Field

from app.model.baseline import OLD, Standing
from bitcode.comparison import Impact
from workers.model.conditions import Factor
from workers.model.diagnosis import Diagnosis
from workers.model.faults import KnownFault
from workers.model.results import Verdict


class Example(BaseModel):
    """A build that a summary names."""

    number: int
    name: str
    passed: bool | None = None
    waived: bool = False
    standing: Standing | None = None
    unshipped: bool = False
    program: str = Field("", description="The program or script that it runs.")
    diagnosis: Diagnosis | None = Field(None, description="Only its factors, pass and faults.")

    @property
    def rank(self) -> tuple[int, ...]:
        """Sorts the builds that most need attention first."""
        return self.waived, bool(self.passed), self.standing is Standing.ALREADY_THERE, self.number


class Problem(BaseModel):
    """What the builds with one kind of difference share."""

    id: str
    verdict: Verdict
    impact: Impact
    summary: str = Field(description="The kind of difference, without any one build's names.")
    shipped: bool = Field(False, description="It is the shipped files that differ.")
    lacks_a_file: bool = Field(False, description="A shipped file is missing, so no waiver helps.")
    affects_later_steps: bool = Field(
        False, description="Whether, in any of its builds, it can change a later step's output."
    )
    count: int = 0
    waived: int = Field(0, description="How many of its builds a waiver covers.")
    old: int = Field(0, description="How many others pass because of the baseline.")
    unshipped: int = Field(0, description="How many others spare all that --ships names.")
    failing: int = Field(0, description="How many of its builds fail the policy.")
    failing_builds: list[str] = Field([], description="The names of up to 100 of those.")
    examples: list[Example] = Field([], description="A few of its builds, unwaived ones first.")
    known: list[KnownFault] = []
    diagnosis: Diagnosis | None = Field(None, description="That of `examples[0]`.")

    @property
    def allowed(self) -> int:
        """How many of its builds pass because of `fail_on`."""
        return self.count - self.waived - self.old - self.unshipped - self.failing

    @property
    def urgency(self) -> tuple[int, ...]:
        """Sorts the worst problem first, but behind any that is neither waived nor old."""
        accepted = self.waived + self.old + self.unshipped
        return self.waived == self.count, accepted == self.count, -self.impact.rank

    @property
    def diagnosed(self) -> list[tuple[Example, Diagnosis]]:
        """Lists the examples for which a cause was found."""
        return [(e, e.diagnosis) for e in self.examples if e.diagnosis and e.diagnosis.factors]


class Cause(BaseModel):
    """The builds that one thing makes vary, whichever problems they show."""

    fault: KnownFault | None = None
    factors: list[Factor] = []
    first_pass: str | None = None
    problems: list[Problem] = Field(
        [], description="Worst first. One whose builds have several causes is divided among them."
    )
    tentative: list[str] = Field([], description="The ids of those that only may have this cause.")

    @property
    def count(self) -> int:
        return sum(problem.count for problem in self.problems)

    @property
    def is_specific(self) -> bool:
        """Whether it is precise enough to group problems. Many faults depend on the heap alone."""
        return bool(self.fault or self.first_pass or set(self.factors) - {Factor.HEAP})


def by_cause(problems: Iterable[Problem]) -> list[Cause]:
    """Puts every build under one cause, worst first. A cause that is not known has one problem."""
    parts = [part for p in problems for share in _by_program(p) for part in _divided(share)]
    certain = {fault.id for part in parts for fault in part.known if not fault.tentative}
    causes: dict[object, Cause] = {}
    for index, part in enumerate(parts):
        fault = min(part.known, key=lambda f: (f.tentative, f.id not in certain), default=None)
        found = _most_specific([part.diagnosis, *(found for _, found in part.diagnosed)])
        factors, first_pass = (found.factors, found.first_pass) if found else ([], None)
        own = Cause(fault=fault, factors=factors, first_pass=first_pass, problems=[], tentative=[])
        key = index if not own.is_specific else fault.id if fault else (*factors, first_pass)
        cause = causes.setdefault((key, "" if fault else part.examples[0].program), own)
        cause.problems.append(part)
        if fault and fault.tentative:
            cause.tentative.append(part.id)
        if cause.fault is None or cause.fault.tentative:
            cause.fault = fault
        if not cause.first_pass and factors:
            cause.factors, cause.first_pass = factors, first_pass
    for cause in causes.values():
        cause.problems.sort(key=lambda p: (not p.failing, p.urgency, p.id in cause.tentative))
    return sorted(causes.values(), key=lambda cause: cause.problems[0].urgency)


def merged_faults(faults: Iterable[KnownFault]) -> list[KnownFault]:
    """Lists each fault once. It is tentative only if every match of it was."""
    surest_last = sorted(faults, key=lambda fault: (fault.id, not fault.tentative))
    return sorted({fault.id: fault for fault in surest_last}.values(), key=lambda f: f.tentative)


def _most_specific(diagnoses: Iterable[Diagnosis | None]) -> Diagnosis | None:
    found = (diagnosis for diagnosis in diagnoses if diagnosis and diagnosis.factors)
    return max(found, key=lambda diagnosis: bool(diagnosis.first_pass), default=None)


def _may_be_one(a: Diagnosis, b: Diagnosis) -> bool:
    if any(fault in (b.known or ()) for fault in a.known or () if not fault.tentative):
        return True
    passes = {a.first_pass, b.first_pass} - {None}
    return set(a.factors) == set(b.factors) and len(passes) < 2


def _by_program(problem: Problem) -> list[Problem]:
    """Divides a problem by the program that its builds run, since each needs its own fix."""
    groups: dict[str, list[Example]] = {}
    for example in problem.examples:
        groups.setdefault(example.program, []).append(example)
    if len(groups) < 2:
        return [problem]
    *first, last = sorted(groups.values(), key=len)
    parts = [_part(problem, examples) for examples in first]
    return [*parts, _rest(problem, parts, last)]


def _divided(problem: Problem) -> list[Problem]:
    """Divides a problem whose diagnoses disagree. Builds without one are then kept apart too."""
    groups: list[list[tuple[Example, Diagnosis]]] = []
    for example, found in problem.diagnosed:
        fitting = (group for group in groups if all(_may_be_one(found, d) for _, d in group))
        if group := next(fitting, None):
            group.append((example, found))
        else:
            groups.append([(example, found)])
    if len(groups) < 2:
        return [problem]
    # Every part needs an example, so the last cause keeps the other builds if they have none.
    kept = groups.pop() if problem.count > len(problem.diagnosed) == len(problem.examples) else []
    parts = [_part(problem, [example for example, _ in group]) for group in groups]
    rest = _rest(problem, parts, [example for example, _ in kept])
    return [*parts, rest] if rest.count else parts


def _rest(problem: Problem, parts: Sequence[Problem], examples: Sequence[Example]) -> Problem:
    """Gives the builds that are in none of the parts, with the cause of these examples."""
    named = {example.name for part in parts for example in part.examples}
    rest = {
        "count": problem.count - len(named),
        "waived": problem.waived - sum(part.waived for part in parts),
        "old": problem.old - sum(part.old for part in parts),
        "unshipped": problem.unshipped - sum(part.unshipped for part in parts),
        "failing": problem.failing - sum(part.failing for part in parts),
        "failing_builds": [name for name in problem.failing_builds if name not in named],
        "examples": [example for example in problem.examples if example.name not in named],
    }
    return _part(problem, examples).model_copy(update=rest)


def _part(problem: Problem, examples: Sequence[Example]) -> Problem:
    failing = [example.name for example in examples if not example.passed]
    found = [example.diagnosis for example in examples if example.diagnosis]
    narrowed = {
        "count": len(examples),
        "waived": sum(example.waived for example in examples),
        "old": sum(e.standing in OLD for e in examples if e.passed and not e.waived),
        "unshipped": sum(example.unshipped for example in examples),
        "failing": len(failing),
        "failing_builds": failing,
        "examples": list(examples),
        "known": merged_faults(fault for each in found for fault in each.known or ()),
        "diagnosis": found[0] if found else None,
    }
    return problem.model_copy(update=narrowed)
