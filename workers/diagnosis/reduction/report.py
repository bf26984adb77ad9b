"""Words what a reduction adds to a bug report."""

import shlex
from collections.abc import Iterator

from bitcode.wording import counted
from workers.diagnosis.bug_report import code_block, code_span
from workers.diagnosis.reduction.folder import IR_FILE
from workers.diagnosis.reduction.single_pass import SinglePass
from workers.model.reduction import Reduction

_MAX_LINES = 200


def reduction_sections(reduction: Reduction, single: SinglePass | None) -> dict[str, list[str]]:
    return {
        "The reduced input": list(_input(reduction)),
        "The pass alone": list(_single_pass(single)) if single else [],
        "What had to stay": list(_disclosure(reduction)) if reduction.obfuscated else [],
    }


def _input(reduction: Reduction) -> Iterator[str]:
    for source in reduction.sources:
        yield f"{code_span(source.path)}:"
        yield _listing(source.text, source.path.rpartition(".")[2])
    yield code_block(map(shlex.join, reduction.commands), "sh")
    yield (
        f"It gave {reduction.rate_phrase()}. The original, of "
        f"{counted(reduction.original_line_count, 'line')}, shows the same kind of difference, "
        f"whose id in shaderaudit is {code_span(reduction.problem)}."
    )
    yield from reduction.notes


def _single_pass(single: SinglePass) -> Iterator[str]:
    yield f"{code_span(IR_FILE)} is the module as it stands before {code_span(single.name)}:"
    yield _listing(single.ir, "llvm")
    if single.command:
        yield f"Two runs of this command differ {single.rate:.0%} of the time:"
        yield code_block([shlex.join(single.command)], "sh")
    else:
        yield single.note


def _disclosure(reduction: Reduction) -> Iterator[str]:
    yield (
        "Names, strings and comments were replaced or dropped. Keywords, numbers, the compiler's "
        "name and the flags that remain are as they were."
    )
    if reduction.kept:
        yield "Without these, the build failed or the problem did not show:"
        yield code_block(reduction.kept)


def _listing(text: str, language: str) -> str:
    lines = text.splitlines()
    rest = [f"[and {counted(len(lines) - _MAX_LINES, 'line')} more]"] * (len(lines) > _MAX_LINES)
    return code_block([*lines[:_MAX_LINES], *rest], language if language.isalnum() else "text")
