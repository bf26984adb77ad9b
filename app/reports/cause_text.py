"""Words the causes that several problems share, for every report form, the dashboard and Slack."""

from collections.abc import Callable, Iterator

from app.model.problems import Cause, Problem
from app.model.report import BuildReport, Summary
from app.reports import job_phrases
from app.reports.build_phrases import factors_phrase
from app.reports.omissions import noun
from bitcode.wording import counted, listed

MAX_LISTED = 20


def title(cause: Cause, noun: str = "build") -> str:
    """Heads a cause, as in `4 builds vary with one cause, and 10 more may share it`."""
    if len(cause.problems) == 1:
        return job_phrases.problem_title(cause.problems[0], noun)
    unsure = sum(problem.count for problem in cause.problems if problem.id in cause.tentative)
    sure = cause.count - unsure
    if not unsure:
        return f"{sure:,} {noun}s vary with one cause"
    if sure < 2:
        return f"{cause.count:,} {noun}s vary, and it may be with one cause"
    return f"{sure:,} {noun}s vary with one cause, and {unsure:,} more may share it"


def impacts_phrase(cause: Cause) -> str:
    """Takes a headline's place for several problems, since one's may not be true of another."""
    impacts = sorted({problem.impact for problem in cause.problems}, key=lambda i: -i.rank)
    return f"impact: {', '.join(impacts)}" if len(cause.problems) > 1 else ""


def other_problems(cause: Cause) -> Iterator[tuple[str, Problem]]:
    """Lists the problems behind the first, each with a label that says how sure its place is."""
    for problem in cause.problems[1:][:MAX_LISTED]:
        is_sure = not {problem.id, cause.problems[0].id}.intersection(cause.tentative)
        yield "also as" if is_sure else "may be", problem


def left_out_sentence(cause: Cause) -> str:
    more = len(cause.problems[1:][MAX_LISTED:])
    return f"The JSON report has {counted(more, 'more problem')} with this cause." * bool(more)


def problem_sentence(problem: Problem) -> str:
    """Tells of a problem in one line, where another stands for its cause."""
    names = [example.name for example in problem.examples[:3]]
    more = f" and {problem.count - len(names):,} more" if problem.count > len(names) else ""
    passing = f" ({problem.count - problem.failing:,} passing)" * (problem.failing < problem.count)
    return f"{problem.summary} [{problem.impact}] in {', '.join(names)}{more}{passing}"


def reach_sentence(problem: Problem, summary: Summary) -> str:
    """Warns where a cause that was found may not hold for every build with the problem's id."""
    diagnosed, said = len(problem.diagnosed), []
    if 0 < diagnosed < problem.count:
        found = f"The cause was found for {diagnosed:,} of the {problem.count:,} {noun(summary)}s"
        said.append(f"{found}; the others may have another.")
    if any(whole.id == problem.id and whole.count > problem.count for whole in summary.problems):
        said.append(
            f"Another fault gives this id too, so a waiver should also name its {noun(summary)}s."
        )
    return " ".join(said)


def shared_sentences(summary: Summary) -> Iterator[str]:
    """Names each cause that has several problems, for the forms that list builds one by one."""
    for cause in summary.causes:
        if len(cause.problems) > 1:
            ids = (p.id + " (may be)" * (p.id in cause.tentative) for p in cause.problems)
            yield f"{title(cause, noun(summary))}: {name(cause)}. Problems: {listed(ids, 20)}."


def sharing(summary: Summary) -> Callable[[BuildReport], str]:
    """Gives a function that says which cause a build shares with other problems' builds, if any."""
    counts = {problem.id: problem.count for problem in summary.problems}
    said: dict[str | int | None, str] = {}
    for cause in summary.causes:
        others = counted(cause.count - 1, f"other {noun(summary)}")
        for problem in cause.problems if len(cause.problems) > 1 else ():
            verb = "may be" if problem.id in cause.tentative else "is"
            is_whole = problem.count == counts[problem.id]
            for key in [problem.id] if is_whole else [each.number for each in problem.examples]:
                said[key] = f"its cause {verb} {name(cause)}, shown together with {others}"
    return lambda build: said.get(build.number) or said.get(build.problem, "")


def name(cause: Cause) -> str:
    """Names a cause by its known fault, or else by its factors and pass."""
    if cause.fault:
        return cause.fault.title
    after = f', first visible after "{cause.first_pass}"' if cause.first_pass else ""
    return factors_phrase(cause.factors) + after
