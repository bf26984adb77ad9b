import json

import pytest

from app.model.report import ReportDocument
from app.reports import note_text
from app.reports.bug_report import bug_report
from app.reports.forms import Format
from tests.support.reports import DIAGNOSIS, differing, report_of
from workers.diagnosis.bundle import BugReport
from workers.model.diagnosis import Diagnosis, Reduction, SinglePass
from workers.model.notes import Note, NoteKind

NO_DUMPS = Note(kind=NoteKind.NO_DUMPS, subject="fxc")
SAID = "No pass can be named: fxc prints no dumps."


def rendered(form, diagnosis):
    return "".join(Format(form).render(report_of([differing("a.hlsl")], diagnosis=diagnosis)))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"kind": "stage-timed-out", "subject": "seeds"},
            "No seeds were found: time ran out. Raise `diagnosis_seconds`.",
        ),
        (
            {"kind": "stage-failed", "subject": "bundle", "reason": "It is {too} large."},
            "No bundle was made. It is {too} large.",
        ),
        (
            {"kind": "factor-not-tried", "subject": "cpus", "reason": "there is only one CPU"},
            "The effect of the number of CPUs was not tried: there is only one CPU.",
        ),
        ({"kind": "another-boundary", "names": ["a", "b"]}, "It also changes between a and b."),
        ({"kind": "words-vary"}, "Its own words or variables differ between the runs."),
        (
            {"kind": "words-vary", "names": ["date +%s", "id"]},
            "Its own words or variables differ between the runs: they hold the output of "
            "`date +%s` and `id`.",
        ),
    ],
)
def test_a_note_is_worded_from_its_fields(fields, said):
    assert note_text.sentence(Note(**fields)) == said


@pytest.mark.parametrize("form", ["text", "markdown", "junit", "sarif", "html", "json"])
@pytest.mark.parametrize("base", [DIAGNOSIS, Diagnosis(state="skipped")])
def test_a_typed_note_of_a_diagnosis_is_shown_as_a_stored_sentence_is(form, base):
    typed = rendered(form, base.model_copy(update={"note_facts": [NO_DUMPS]}))
    stored = rendered(form, base.model_copy(update={"notes": [SAID]}))
    assert SAID in typed
    assert typed == stored or form == "json"


def test_json_has_both_forms_of_a_note_and_reads_back_without_doubling_it():
    text = rendered("json", DIAGNOSIS.model_copy(update={"note_facts": [NO_DUMPS]}))
    document = json.loads(text)
    for holder in (document["builds"][0], document["problems"][0]):
        assert holder["diagnosis"]["notes"] == [SAID]
        assert holder["diagnosis"]["note_facts"][0]["kind"] == "no-dumps"
    assert note_text.of(ReportDocument.model_validate_json(text).builds[0].diagnosis) == [SAID]


def test_the_report_of_a_reduction_has_its_notes_and_that_of_its_pass():
    counts = dict.fromkeys(["original_line_count", "line_count", "candidate_count"], 1)
    reduction = Reduction(
        problem="n1-code-0",
        finished=False,
        obfuscated=False,
        kept=[],
        compile_count=2,
        note_facts=[Note(kind=NoteKind.BINARY_FILES_KEPT, names=["a.bc", "b.bc"])],
        **counts,
    )
    single = SinglePass("gvn", "", note=Note(kind=NoteKind.PASS_RUNNER_FAILED, subject="opt"))
    text = bug_report(BugReport(reduction=reduction, single_pass=single))
    assert "Only text is reduced, so a.bc, b.bc stayed whole." in text
    assert text.endswith("opt could not run it alone.\n")
