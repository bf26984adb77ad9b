"""A report about files that `diff` compared, in the shape that the report forms render.

Each file stands where a build would, with the verdict `same` or `different` and no runs.
"""

from typing import Literal

from app.model.problems import Problem
from app.model.report import BuildReport, Summary
from bitcode.comparison import Impact
from workers.model.results import BuildResult

OnlyIn = Literal["A", "B"] | None


class FileReport(BuildReport):
    only_in: OnlyIn = None


class FileProblem(Problem):
    """The files that one side lacks make a problem too."""

    only_in: OnlyIn = None


class FilesSummary(Summary):
    a: str
    b: str
    impacts: dict[Impact, int]
    """The files that both sides have and that differ, worst first."""
    only_in_a: int
    only_in_b: int


def noun(subject: BuildReport | Problem | Summary) -> str:
    """What a report calls the things that it counts."""
    return "file" if isinstance(subject, FileReport | FileProblem | FilesSummary) else "build"


def only_in(subject: BuildResult | Problem) -> OnlyIn:
    """The side that has the file, if the other lacks it. Such a file has no impact to show."""
    return subject.only_in if isinstance(subject, FileReport | FileProblem) else None
