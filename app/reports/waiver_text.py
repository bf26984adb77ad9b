"""Suggests waivers, in the TOML that fits where the job's policy comes from."""

import json
import re
from datetime import timedelta

from app.model.problems import Problem, by_cause
from app.model.report import Summary
from app.policy import PolicySource, Waiver

LIFETIME = timedelta(days=90)
MAX_SUGGESTED = 10

_ADVICE = {
    PolicySource.MANIFEST: "add these lines to the manifest",
    PolicySource.FILE: "add these lines to the file that --policy names",
    PolicySource.NONE: "save these lines in a file for --policy",
}
# Reports would spell out all but these characters in a way that TOML does not read.
_NOT_PLAIN = re.compile("[^ -~\xa0-\u2027\u3000-\ud7ff]|(?<=#)#")


def how_to_waive(summary: Summary) -> str:
    advice = _ADVICE[summary.policy_source]
    return f"To accept these builds for now, {advice}, with any blanks filled in:"


def suggested_waivers(summary: Summary, *, only_replacements: bool = False) -> list[str]:
    """Gives the lines of a waiver for each failing problem, limited to the builds that showed it.

    Unrelated faults can share a problem's id, so an id alone would accept too much.
    """
    failing = [p for cause in by_cause(summary.problems) for p in cause.problems if p.failing]
    outdated = _outdated(summary)
    pairs = [(p, _replaced_by(p, outdated)) for p in failing if not p.lacks_a_file]
    pairs = [(problem, old) for problem, old in pairs if old or not only_replacements]
    return [line for pair in pairs[:MAX_SUGGESTED] for line in _waiver(*pair, summary)]


def _outdated(summary: Summary) -> list[Waiver]:
    """Lists the waivers for an id that nothing has any more, as after an upgrade."""
    today, current = summary.created_at.date(), {each.id for each in summary.problems}
    unused = (waiver for waiver in summary.unused_waivers if not waiver.expired(today))
    return [waiver for waiver in unused if waiver.problem and waiver.problem not in current]


def _replaced_by(problem: Problem, outdated: list[Waiver]) -> Waiver | None:
    """Finds an outdated waiver that names some of this problem's builds."""
    for waiver in outdated:
        same_counterpart = (waiver.problem or "")[:1] == problem.id[:1]
        if same_counterpart and any(map(waiver.names_build, problem.failing_builds)):
            return waiver
    return None


def _waiver(problem: Problem, old: Waiver | None, summary: Summary) -> list[str]:
    # A report that the first release stored has no `failing_builds`.
    names = problem.failing_builds or [each.name for each in problem.examples[: problem.failing]]
    if len(names) == 1 and not re.search("[*?]", names[0]):
        builds = [f"builds = {_quoted(names[0])}"]
    else:
        builds = ["names = [", *(f"    {_quoted(name)}," for name in names), "]"]
    if more := problem.failing - len(names):
        builds.append(f"# {more:,} more builds fail. A pattern in `builds` can replace `names`.")
    reason = link = ""
    for fault in problem.known[:1]:
        reason, link = "May be " * fault.tentative + fault.title, fault.url
    expires, heading = summary.created_at.date() + LIFETIME, []
    if old:
        reason, link, expires = old.reason, old.link, old.expires or expires
        replaced = _quoted(old.problem or "")
        heading = [f"# If this is the same fault, it takes the place of the waiver for {replaced}."]
    in_manifest = summary.policy_source is PolicySource.MANIFEST
    return [
        *heading,
        "[[policy.waivers]]" if in_manifest else "[[waivers]]",
        *builds,
        f"problem = {_quoted(problem.id)}",
        f"reason = {_quoted(reason)}",
        f"link = {_quoted(link)}",
        f"expires = {expires}",
    ]


def _quoted(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return _NOT_PLAIN.sub(lambda found: f"\\U{ord(found[0]):08X}", quoted)
