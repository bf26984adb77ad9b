"""Words for a report about files that `diff` compared, where those for builds would mislead."""

from collections.abc import Iterator

from app.model.files import FileProblem, FileReport, FilesSummary
from app.model.report import Summary
from app.reports.terminal import Line, Style
from bitcode.wording import counted


def verdict(file: FileReport) -> str:
    if file.only_in:
        return f"only in {file.only_in}"
    return "differs" if file.comparison else "identical"


def problem_title(problem: FileProblem) -> str:
    how = f"are only in {problem.only_in}" if problem.only_in else "differ in the same way"
    return f"{problem.count:,} files {how}"


def outcome_detail(summary: FilesSummary) -> str:
    """Such as `3 of 90 files differ: 1 code, 1 debug, 1 only in B.`"""
    files = counted(summary.total, "file")
    counts = [(count, str(impact)) for impact, count in summary.impacts.items()]
    counts += [(summary.only_in_a, "only in A"), (summary.only_in_b, "only in B")]
    kinds = ", ".join(f"{count:,} {words}" for count, words in counts if count)
    differing = sum(count for count, _ in counts)
    said = [f"{differing:,} of {files} differ: {kinds}" if differing else f"{files}, all identical"]
    if allowed := differing - summary.failing:
        said.append(f"{allowed:,} allowed by --fail-on")
    if summary.left_out:
        said.append(f"{counted(summary.left_out, 'other file')} left out")
    return "; ".join(said) + "."


def heading(summary: Summary) -> Iterator[Line]:
    """The summary that opens the text of a report about files; nothing for one about builds."""
    if isinstance(summary, FilesSummary):
        mark = ("✓ ", Style.GREEN) if summary.passed else ("✗ ", Style.RED)
        yield Line(
            mark, (f"{summary.a} and {summary.b}", Style.BOLD), "   ", outcome_detail(summary)
        )
