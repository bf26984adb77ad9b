"""Judges the files that `diff` compared, and groups those that differ in the same way."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from app.diffing.folders import ComparedFiles
from app.job.tally import describe
from app.policy import FailOn
from app.reports.comparison_text import headline
from bitcode.comparison import Comparison, Impact
from bitcode.wording import counted
from workers.audit.problem import fingerprint
from workers.compilers.families import resembles
from workers.model.faults import KnownFault


@dataclass(frozen=True, slots=True)
class JudgedFile:
    name: str
    comparison: Comparison
    passed: bool = True
    problem: str = ""
    """The id that files with this kind of difference share; empty if the two are identical."""
    only_in: Literal["A", "B"] | None = None
    known: tuple[KnownFault, ...] = ()

    @property
    def verdict(self) -> str:
        if self.only_in:
            return f"only in {self.only_in}"
        return "differs" if self.problem else "identical"

    @property
    def sentence(self) -> str:
        """A file that one side lacks has no impact to show."""
        has_impact = self.problem and not self.only_in
        return f"{self.verdict}; {headline(self.comparison)}" if has_impact else self.verdict


@dataclass(frozen=True, slots=True)
class FileGroup:
    """The files that have one problem. The first stands for them all."""

    files: list[JudgedFile]

    @property
    def example(self) -> JudgedFile:
        return self.files[0]

    @property
    def impact(self) -> Impact:
        return self.example.comparison.impact

    @property
    def affects_later_steps(self) -> bool:
        return any(file.comparison.affects_later_steps for file in self.files)

    @property
    def summary(self) -> str:
        return describe(self.example.comparison)

    @property
    def title(self) -> str:
        if len(self.files) == 1:
            return self.example.name
        side = self.example.only_in
        how = f"are only in {side}" if side else "differ in the same way"
        return f"{len(self.files):,} files {how}"


@dataclass(frozen=True, slots=True)
class DiffReport:
    a: str
    b: str
    files: list[JudgedFile]
    groups: list[FileGroup]
    """Worst first."""
    left_out: int

    @property
    def passed(self) -> bool:
        return all(file.passed for file in self.files)

    @property
    def differing(self) -> list[JudgedFile]:
        return [file for file in self.files if file.problem]

    @property
    def identical(self) -> list[JudgedFile]:
        return [file for file in self.files if not file.problem]

    @property
    def outcome(self) -> str:
        return "Passed" if self.passed else "Failed"

    @property
    def sides(self) -> str:
        return f"A is {self.a}, and B is {self.b}."

    @property
    def tally(self) -> str:
        """Such as `3 of 90 files differ: 1 code, 1 debug, 1 only in B.`"""
        differing, files = self.differing, counted(len(self.files), "file")
        counts = Counter(f.verdict if f.only_in else f.comparison.impact for f in differing)
        order = [*reversed(Impact), "only in A", "only in B"]
        kinds = ", ".join(f"{counts[kind]:,} {kind}" for kind in order if counts[kind])
        said = [
            f"{len(differing):,} of {files} differ: {kinds}" if kinds else f"{files}, all identical"
        ]
        if allowed := sum(file.passed for file in differing):
            said.append(f"{allowed:,} allowed by --fail-on")
        if self.left_out:
            said.append(f"{counted(self.left_out, 'other file')} left out")
        return "; ".join(said) + "."


def make_report(a: str, b: str, compared: ComparedFiles, fail_on: str) -> DiffReport:
    lone: dict[str, Literal["A", "B"]] = dict.fromkeys(compared.only_in_a, "A")
    lone |= dict.fromkeys(compared.only_in_b, "B")
    files, by_problem = [], dict[str, FileGroup]()
    for name, found in compared.comparisons.items():
        if found.identical:
            files.append(JudgedFile(name, found))
            continue
        side = lone.get(name)
        problem = f"only-in-{side.lower()}" if side else fingerprint(found, against=True)
        passed = not FailOn(fail_on).reached_by(found.impact)
        files.append(JudgedFile(name, found, passed, problem, side, tuple(resembles(found))))
        by_problem.setdefault(problem, FileGroup([])).files.append(files[-1])
    groups = sorted(
        by_problem.values(), key=lambda g: (-g.impact.rank, -len(g.files), g.example.problem)
    )
    return DiffReport(a, b, files, groups, compared.left_out)
