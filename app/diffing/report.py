"""Judges compared files and groups them by problem, as `check` does with builds."""

from collections import Counter
from datetime import UTC, datetime

from app.diffing.folders import ComparedFiles
from app.job import tally
from app.model.files import FileProblem, FileReport, FilesSummary, OnlyIn
from app.model.report import Report
from app.policy import FailOn, Policy
from bitcode.comparison import Comparison, Impact
from workers.audit.problem import fingerprint
from workers.compilers.families import resembles
from workers.model.results import RunComparison, Verdict


def make_report(a: str, b: str, compared: ComparedFiles, fail_on: str) -> Report:
    now, policy = datetime.now(UTC), Policy(fail_on=FailOn(fail_on))
    lone: dict[str, OnlyIn] = dict.fromkeys(compared.only_in_a, "A")
    lone |= dict.fromkeys(compared.only_in_b, "B")
    impacts = Counter(c.impact for name, c in compared.comparisons.items() if name not in lone)
    summary = FilesSummary(
        a=a,
        b=b,
        created_at=now,
        total=len(compared.comparisons),
        left_out=compared.left_out,
        impacts={i: impacts[i] for i in reversed(Impact) if impacts[i] and i is not Impact.NONE},
        only_in_a=len(compared.only_in_a),
        only_in_b=len(compared.only_in_b),
    )
    files = []
    for number, (name, comparison) in enumerate(compared.comparisons.items(), 1):
        file = _file(number, name, comparison, lone.get(name))
        file.passed = policy.judge(file, now.date()).passed
        tally.add(summary, file)
        files.append(file)
    tally.finish(summary, (), now)
    # Without `known`, problems are not merged by cause: no diagnosis could confirm one here.
    summary.problems = [
        FileProblem(**{**dict(problem), "known": []}, only_in=lone.get(problem.examples[0].name))
        for problem in summary.problems
    ]
    return Report(summary, lambda: iter(files))


def _file(number: int, name: str, found: Comparison, side: OnlyIn) -> FileReport:
    if found.identical:
        return FileReport(number=number, name=name, verdict=Verdict.SAME, passed=True)
    return FileReport(
        number=number,
        name=name,
        verdict=Verdict.DIFFERENT,
        passed=False,
        comparison=RunComparison(False, found.impact, found.parts, found.findings),
        problem=f"only-in-{side.lower()}" if side else fingerprint(found, against=True),
        known=list(resembles(found)),
        only_in=side,
    )
