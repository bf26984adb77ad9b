"""The toolchains are scripts, so that a history of any shape is cheap."""

import pytest

from tests.support.audits import command, make_context
from workers.diagnosis.bisection import bisect
from workers.diagnosis.repeats import Subject
from workers.model.notes import Note, NoteKind
from workers.model.request import AuditOptions
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

SCRIPTS = {
    "flaky": "echo $SRANDOM > out",
    "clean": "echo old > out",
    "other": "echo new > out",
    "broken": "echo no such flag >&2; exit 1",
}


def bisected(folder, history, **options):
    toolchains = []
    for number, kind in enumerate(history.split()):
        (path := folder / kind).write_text(f"#!/bin/bash\n{SCRIPTS[kind]}\n")
        path.chmod(0o755)
        toolchains.append(from_path(f"{kind}{number}", path))
    subject = Subject(command("cc -o out"), make_context(folder, toolchains={}), AuditOptions())
    return bisect(subject, toolchains, **options)


def test_halves_are_ruled_out_and_a_toolchain_that_cannot_compile_is_passed_over(tmp_path):
    found = bisected(tmp_path, "clean clean clean clean broken flaky", runs=2)
    assert found.boundary == ("clean3", "flaky5")
    verdicts = [each.verdict for each in found.toolchains]
    assert verdicts == ["reproducible", None, *["reproducible"] * 2, "failed", "nondeterministic"]
    assert found.toolchains[3].run_count >= found.clean_runs > 2
    assert "no such flag" in found.toolchains[4].message
    assert found.note_facts == [Note(kind=NoteKind.BOUNDARY_UNCERTAIN, names=["broken4"])]


def test_a_fault_that_comes_and_goes_is_found_between_clean_ends(tmp_path):
    found = bisected(tmp_path, "clean flaky clean", runs=2)
    assert found.boundary == ("clean0", "flaky1")
    assert found.note_facts == [Note(kind=NoteKind.ANOTHER_BOUNDARY, names=["flaky1", "clean2"])]


def test_without_a_fault_the_change_in_output_is_found(tmp_path):
    found = bisected(tmp_path, "clean clean other", runs=2)
    assert found.boundary == ("clean1", "other2")
    assert [each.verdict for each in found.toolchains] == ["same", "same", "different"]
    assert not found.comparison.identical


def test_there_is_no_boundary_where_nothing_changes(tmp_path):
    assert bisected(tmp_path, "clean clean", runs=2).boundary is None
