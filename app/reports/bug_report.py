"""Writes the report of a bundle or a reduction, in Markdown for the compiler's bug tracker."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from app.reports import note_text
from bitcode.comparison import Comparison, Kind
from bitcode.wording import counted
from workers.compilers.families import FAMILIES
from workers.diagnosis.bundle import BugReport, BundleSide, Manifest
from workers.model.conditions import Factor
from workers.model.diagnosis import IR_FILE, Diagnosis, Reduction, SinglePass
from workers.model.request import SOURCE_ROOT

_MAX_FINDINGS = 12
_MAX_LINES = 200


def bug_report(report: BugReport) -> str:
    """It is the `ReportWriter` that `diagnose` and `reduce` are given."""
    manifest, diagnosis, comparison, reduction, single = report
    reduced = {
        "The reduced input": _input(reduction) if reduction else (),
        "The pass alone": _single_pass(single) if single else (),
        "What had to stay": _names_kept(reduction) if reduction and reduction.obfuscated else (),
    }
    if not (manifest and diagnosis):
        return _markdown("A reduced input", reduced)
    sections = {
        "Description": _description(manifest, diagnosis),
        **reduced,
        "Steps to reproduce": _steps(manifest),
        "Actual behaviour": _behaviour(manifest, comparison),
        "Where it starts": _origin(diagnosis),
        "Environment": _environment(manifest),
        "What this bundle discloses": _disclosure(manifest),
    }
    compiler = _code_span(manifest.steps[manifest.step - 1][0])
    return _markdown(f"{compiler} gives different outputs for the same input", sections)


def _markdown(title: str, sections: Mapping[str, Iterable[str]]) -> str:
    """Leaves out the sections that have no paragraphs."""
    paragraphs = [f"# {title}"]
    for heading, section in sections.items():
        if body := list(section):
            paragraphs += [f"## {heading}", *body]
    return "\n\n".join(paragraphs) + "\n"


def _description(manifest: Manifest, diagnosis: Diagnosis) -> Iterator[str]:
    text = f"Building {_code_span(manifest.name)} twice should give the same bytes, and does not."
    if diagnosis.factors:
        text += f" The output depends on {' and '.join(f.label for f in diagnosis.factors)}."
    yield text
    if Factor.HEAP in diagnosis.factors and manifest.pinned:
        each = "With ASLR off, each setting of the allocator"
        each = "Each shuffle of the heap" if manifest.platform.startswith("Windows") else each
        yield (
            f"{each} gives its own output every time. That "
            "points to iteration over a container keyed on pointers, or to uninitialised memory."
        )


def _input(reduction: Reduction) -> Iterator[str]:
    for source in reduction.sources:
        yield f"{_code_span(source.path)}:"
        yield _listing(source.text, source.path.rpartition(".")[2])
    yield _code_block(map(shlex.join, reduction.commands), "sh")
    if options := reduction.check_options():
        yield f"`shaderaudit check` shows the problem only with {_code_span(shlex.join(options))}."
    yield (
        f"It gave {reduction.rate_phrase()}. The original, of "
        f"{counted(reduction.original_line_count, 'line')}, shows the same kind of difference, "
        f"whose id in shaderaudit is {_code_span(reduction.problem)}."
    )
    yield from note_text.of(reduction)


def _single_pass(single: SinglePass) -> Iterator[str]:
    yield f"{_code_span(IR_FILE)} is the module as it stands before {_code_span(single.name)}:"
    yield _listing(single.ir, "llvm")
    if single.command:
        yield f"Two runs of this command differ {single.rate:.0%} of the time:"
        yield _code_block([shlex.join(single.command)], "sh")
    elif single.note:
        yield note_text.sentence(single.note)


def _names_kept(reduction: Reduction) -> Iterator[str]:
    yield (
        "Names, strings and comments were replaced or dropped. Keywords, numbers, the compiler's "
        "name and the flags that remain are as they were."
    )
    if reduction.kept:
        yield "Without these, the build failed or the problem did not show:"
        yield _code_block(reduction.kept)


def _listing(text: str, language: str) -> str:
    lines = text.splitlines()
    rest = [f"[and {counted(len(lines) - _MAX_LINES, 'line')} more]"] * (len(lines) > _MAX_LINES)
    return _code_block([*lines[:_MAX_LINES], *rest], language if language.isalnum() else "text")


def _steps(manifest: Manifest) -> Iterator[str]:
    how = "several times with ASLR on"
    if Factor.RANDOM in manifest.factors:
        how = "several times"
    elif manifest.factors and Factor.HEAP not in manifest.factors:
        how = f"twice, changing {' and '.join(factor.label for factor in manifest.factors)}"
    yield f"Unzip the bundle, run this {how}, and compare what it writes:"
    folder = "sources" if manifest.directory == "." else f"sources/{manifest.directory}"
    made = {output.path.rpartition("/")[0] for output in manifest.a.outputs} - {""}
    variables = [f"{name}={value}" for name, value in manifest.env.items()]
    steps = [["env", *variables, *words] if variables else words for words in manifest.steps]
    commands = [["mkdir", "-p", f"sources/{name}"] for name in sorted(made)]
    yield _code_block(map(shlex.join, [*commands, ["cd", folder], *steps]), "sh")
    root = manifest.written_at or SOURCE_ROOT
    if any(f"{root}/" in word for words in manifest.steps for word in words):
        yield f"{_code_span(root)} stands for the folder `sources`."
    how = "the same two outputs every time" if manifest.pinned else "runs until two outputs differ"
    yield f"With shaderaudit, which gives {how}, and can then try a fix on many heaps:"
    yield _code_block(
        [
            "shaderaudit replay bundle.zip",
            "shaderaudit replay bundle.zip --toolchain FIXED_COMPILER",
        ],
        "sh",
    )


def _behaviour(manifest: Manifest, comparison: Comparison | None) -> Iterator[str]:
    yield _code_block([*_side("a", manifest.a), *_side("b", manifest.b)])
    if comparison:
        findings = [f for f in comparison.findings if f.kind is not Kind.DERIVED]
        lines = [f"{f.output} {f.part} {f.kind}: {f.summary}" for f in findings[:_MAX_FINDINGS]]
        if len(findings) > _MAX_FINDINGS:
            lines.append(f"and {len(findings) - _MAX_FINDINGS:,} more")
        yield f"The worst impact is `{comparison.impact}` (`shaderaudit diff outputs/a outputs/b`):"
        yield _code_block(lines)


def _side(name: str, side: BundleSide) -> Iterator[str]:
    yield f"outputs/{name}: {', '.join(side.conditions().describe()) or 'a plain run'}"
    yield from (f"  {output.digest}  {output.path}" for output in side.outputs)
    if side.digest is None:
        yield "  did not compile"


def _origin(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.first_pass:
        yield (
            f"In the compiler's dumps, the difference is first visible after "
            f"{_code_span(diagnosis.first_pass)}. Its cause may be an earlier pass that changes "
            "only what dumps do not show, such as the order of uses."
        )
    if diagnosis.excerpt:
        yield _code_block(diagnosis.excerpt, "diff")
    if notes := note_text.of(diagnosis):
        yield _code_block(notes)
    for fault in diagnosis.known or ():
        verb = "may be" if fault.tentative else "resembles"
        fixed = f", fixed in {fault.fixed_in}" if fault.fixed_in else ""
        yield f"It {verb} [{fault.title}]({fault.url}){fixed}."


def _environment(manifest: Manifest) -> Iterator[str]:
    lines = [f"{t.name}: {t.version} (its files: {t.digest})" for t in manifest.toolchains]
    yield _code_block([*lines, manifest.platform])
    for library in filter(None, (family.library for family in FAMILIES.values())):
        if any(t.version.startswith(f"{library.name} ") for t in manifest.toolchains):
            yield library.how_called


def _disclosure(manifest: Manifest) -> Iterator[str]:
    yield "The command with its definitions, and all of these. Debug info may embed the sources."
    yield _code_block(manifest.discloses)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_span(text: str) -> str:
    fence, padding = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"


def _code_block(lines: Iterable[str], language: str = "text") -> str:
    text = "\n".join(lines)
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"
