"""Judges the files that `diff` compared, groups them by problem, and writes each form of report."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import bitcode
from app.client.outputs import encoded, report_file
from app.diffing.folders import ComparedFiles
from app.job.tally import describe
from app.policy import FailOn
from app.reports.build_text import Labels, essence
from app.reports.cases import GAP, Case, others
from app.reports.comparison_text import comparison_lines, headline, known_sentence, pair_lines
from app.reports.forms import Format, junit, markdown, sarif, text
from app.reports.outline import MAX_DETAILED, MAX_LISTED, MAX_NAMED
from app.reports.terminal import Line, Style, inert, print_json, print_lines
from bitcode.comparison import Comparison, Impact
from bitcode.wording import counted
from workers.audit.problem import fingerprint
from workers.compilers.known_faults import resembles
from workers.errors import TroubleError
from workers.model.faults import KnownFault

_RULE = "files-differ"
_RULE_TEXTS = (
    "A file is not the same on both sides",
    "`shaderaudit diff` found that the file differs, or that only one side has it.",
)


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


def report_files(written: Sequence[str]) -> list[tuple[Format, Path]]:
    files = [*map(report_file, written)]
    if any(form is Format.CHECKSUMS for form, _ in files):
        raise TroubleError("--report: diff builds nothing, so it has no checksums to write")
    return files


def write_outputs(
    report: DiffReport,
    document: Callable[[], object],
    shown: str | None,
    files: Sequence[tuple[Format, Path]],
    *,
    detail: bool,
) -> None:
    """Writes the files, and then the form that is `shown` on stdout. `document` gives the JSON."""
    for form, path in files:
        if form is Format.JSON:
            path.write_text(json.dumps(document(), indent=2) + "\n", encoding="utf-8")
        else:
            with path.open("wb") as stream:
                stream.writelines(encoded(_FORMS[form](report)))
    if shown == Format.JSON:
        print_json(document())
    elif shown == Format.TEXT and detail:
        print_lines(map(inert, _every_file(report)))
    elif shown == Format.TEXT:
        text.print_wrapped(_lines(report))
    elif shown:
        sys.stdout.buffer.writelines(encoded(_FORMS[Format(shown)](report)))
        sys.stdout.buffer.flush()


def folders_document(report: DiffReport, compared: ComparedFiles) -> dict[str, object]:
    known = dict.fromkeys(fault for file in report.files for fault in file.known)
    return {
        **asdict(bitcode.merge(compared.comparisons.items())),
        "known": [*map(asdict, known)],
        "passed": report.passed,
        "total": len(report.files),
        "left_out": compared.left_out,
        "only_in_a": compared.only_in_a,
        "only_in_b": compared.only_in_b,
        "problems": [
            {
                "id": group.example.problem,
                "impact": group.impact,
                "summary": group.summary,
                "files": [file.name for file in group.files],
            }
            for group in report.groups
            if not group.example.only_in
        ],
    }


def _heading(report: DiffReport) -> Line:
    mark = text.PASSES if report.passed else text.FAILS
    return Line(mark, (f"{report.a} and {report.b}", Style.BOLD), GAP, report.tally)


def _findings(file: JudgedFile) -> Iterator[Line]:
    labelled = Labels(file.comparison)
    yield from comparison_lines(essence(file.comparison))
    for fault in file.known:
        yield from labelled("known", [known_sentence(fault), fault.url])
    yield from labelled("remedy", dict.fromkeys(fault.remedy for fault in file.known))


def _case(group: FileGroup) -> Case:
    example, count = group.example, len(group.files)
    labelled = Labels(example.comparison)
    lines = [
        *labelled("e.g.", [example.name] if count > 1 else [], Style.BOLD),
        *_findings(example),
        *labelled("also", others([file.name for file in group.files[:MAX_NAMED]], count)),
        *labelled("policy", [f"--fail-on lets {counted(count, 'file')} pass" * example.passed]),
        *labelled("id", [example.problem]),
    ]
    return Case(
        title=group.title,
        count=count,
        fails=not example.passed,
        verdict=example.verdict if count == 1 else "",
        impact=None if example.only_in else group.impact,
        lines=lines,
        headline=headline(group),
        links=[(fault.title, fault.url) for fault in example.known],
    )


def _remaining(report: DiffReport) -> Iterator[str]:
    """Gives a line for each problem that is not shown in full, and one for the identical files."""
    rest = report.groups[MAX_DETAILED:]
    for group in rest[:MAX_LISTED]:
        yield f"{group.title}: {group.summary} [{group.impact}]"
    if unlisted := len(rest[MAX_LISTED:]):
        yield f"Only in the JSON and JUnit reports: {counted(unlisted, 'more problem')}."
    if report.groups and (same := len(report.identical)):
        yield f"Identical: {counted(same, 'file')}."


def _lines(report: DiffReport) -> Iterator[Line]:
    if not report.groups:
        yield _heading(report)
        return
    cases = (text.case_lines(_case(group)) for group in report.groups[:MAX_DETAILED])
    yield from text.paragraphs([_heading(report)], *cases, map(Line, _remaining(report)))
    yield Line((report.sides, Style.DIM))
    yield Line((f"{report.outcome}. ", Style.GREEN if report.passed else Style.RED), report.tally)


def _every_file(report: DiffReport) -> Iterator[Line]:
    yield from [_heading(report), Line()]
    for file in sorted(
        report.differing, key=lambda f: (bool(f.only_in), -f.comparison.impact.rank)
    ):
        if file.only_in:
            yield Line(text.FAILS, (file.name, Style.BOLD), GAP, file.verdict)
        else:
            yield from [*pair_lines(file.name, file.comparison, detail=True), Line()]


def _text(report: DiffReport) -> Iterator[str]:
    return (f"{inert(line)}\n" for line in _lines(report))


def _markdown(report: DiffReport) -> Iterator[str]:
    cases = (_case(group) for group in report.groups[:MAX_DETAILED])
    return markdown.document(
        [
            markdown.title(report.outcome, passed=report.passed),
            *map(markdown.plain, (report.tally, report.sides)),
            *(block for case in cases for block in markdown.case_blocks(case)),
            *map(markdown.plain, _remaining(report)),
        ]
    )


def _junit(report: DiffReport) -> Iterator[str]:
    def case(file: JudgedFile, number: int, brief: bool) -> str:
        lines = [] if brief else [Line(f"{file.name}: {file.sentence}"), *_findings(file)]
        if file.passed:
            body = junit.element("system-out", lines if file.problem else [Line(file.sentence)])
        else:
            body = junit.element("failure", lines, type="different", message=file.sentence)
        place = None if file.passed else file.name
        return junit.case("builds", junit.distinct(file.name, number), body, file=place)

    failing = sum(not file.passed for file in report.files)
    cases = junit.fitted(report.files, case, failing, "file")
    totals = {"tests": len(report.files), "failures": failing, "errors": 0, "skipped": 0}
    return junit.document(totals, cases, [report.sides, f"{report.outcome}. {report.tally}"])


def _sarif(report: DiffReport) -> Iterator[str]:
    def result(file: JudgedFile) -> sarif.Json:
        lines = [f"{file.name}: {file.sentence}", *map(str, _findings(file))]
        return sarif.result(_RULE, file.name, 1, [file.name, file.problem]) | {
            "level": "note" if file.passed else "error",
            "message": sarif.message(lines),
            "properties": {"build": file.name, "problem": file.problem},
        }

    differing = report.differing
    said = [report.sides, f"{report.outcome}. {report.tally}"]
    if left_out := len(differing[sarif.MAX_RESULTS :]):
        said.append(f"Left out of this file: {counted(left_out, 'file')}. See the JSON report.")
    invocation = sarif.invocation([sarif.notice("note", each) for each in said], successful=True)
    results = map(result, differing[: sarif.MAX_RESULTS])
    return sarif.document({_RULE: _RULE_TEXTS}, results, lambda: invocation)


def _html(report: DiffReport) -> Iterator[str]:
    from app.reports.web.rendering import environment  # Only this form needs Jinja.

    template = environment().get_template("diff.html")
    shown = report.groups[:MAX_DETAILED]
    yield from template.generate(report=report, shown=shown, remaining=[*_remaining(report)])


_FORMS: dict[Format, Callable[[DiffReport], Iterator[str]]] = {
    Format.TEXT: _text,
    Format.MARKDOWN: _markdown,
    Format.JUNIT: _junit,
    Format.SARIF: _sarif,
    Format.HTML: _html,
}
