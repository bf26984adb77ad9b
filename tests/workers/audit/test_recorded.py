"""When the user's own recorded run counts as the first, and what follows if a repeat differs."""

import pytest

from tests.support.audits import audit_one, make_context, script
from tests.support.compilers import dxc
from tests.support.projects import write
from tests.support.scripted import Play, recorded_build, scripted_context
from workers.model.conditions import Variation
from workers.model.notes import NoteKind
from workers.model.results import Verdict
from workers.sources.withheld import Mark, WithheldNames

SOURCES = {"in.txt": "input"}
SAME, OTHER = Play({"out": "one"}), Play({"out": "two"})


@pytest.fixture
def audited(tmp_path, monkeypatch):
    monkeypatch.setattr("workers.audit.runner.wait_until", lambda moment: None)

    def audit(*plays, files=SOURCES, writes=SAME.writes, runs=2, **run):
        context = scripted_context(tmp_path, files, *plays)
        run = {"toolchain": context.toolchains["sh"].identity().digest, **run}
        audit.conditions = context.executor.conditions
        return audit_one(context, recorded_build(SOURCES, writes, **run), runs=runs)

    return audit


def made(result):
    return "".join("R" if run.recorded else "s" for run in result.runs)


def noted(result):
    return [(note.kind, note.subject) for note in result.note_facts]


@pytest.mark.parametrize(("runs", "expected"), [(2, "Rs"), (4, "Rsss")])
def test_it_saves_one_run_and_the_first_repeat_is_on_another_day(audited, runs, expected):
    result = audited(SAME, runs=runs)
    assert (result.verdict, made(result), noted(result)) == (Verdict.REPRODUCIBLE, expected, [])
    assert [variant.count for variant in result.variants] == [runs]
    assert len(audited.conditions) == runs - 1
    assert Variation.TIME in audited.conditions[0].variations


def test_it_does_not_count_once_an_input_has_changed(audited):
    result = audited(OTHER, files={"in.txt": "edited"})
    assert (result.verdict, made(result)) == (Verdict.REPRODUCIBLE, "ss")
    assert noted(result) == [(NoteKind.RECORDED_INPUT_CHANGED, "in.txt")]


@pytest.mark.parametrize("toolchain", [None, "0" * 64])
def test_it_does_not_count_with_a_toolchain_that_may_be_another(audited, toolchain):
    result = audited(SAME, toolchain=toolchain)
    assert (made(result), noted(result)) == ("ss", [(NoteKind.RECORDED_TOOLCHAIN_DIFFERS, "sh")])


def test_repeats_that_agree_only_with_each_other_are_explained_from_its_file(audited):
    result = audited(OTHER, files=SOURCES | {"out": "one"})
    assert (result.verdict, made(result)) == (Verdict.NONDETERMINISTIC, "Rssss")
    assert noted(result) == [(NoteKind.RECORDED_RUN_DIFFERS, "")]
    rows = [(row.a, row.b) for finding in result.comparison.findings for row in finding.rows]
    assert (result.comparison.runs, rows) == ((1, 2), [("one", "two")])


def test_a_file_that_has_been_rebuilt_since_explains_nothing(audited):
    result = audited(OTHER, files=SOURCES | {"out": "three"})
    assert result.verdict is Verdict.NONDETERMINISTIC
    assert [(f.record, f.impact) for f in result.comparison.findings] == [("RUN", "unknown")]


def test_an_output_that_no_repeat_leaves_is_a_difference(audited):
    assert audited(SAME, writes={"out": "one", "more": ""}).verdict is Verdict.NONDETERMINISTIC


def test_an_output_that_it_lacks_needs_two_runs_of_our_own(audited):
    plays = (Play({"out": "one", "extra": text}) for text in "ab")
    assert audited(*plays).verdict is Verdict.NONDETERMINISTIC


def test_repeats_that_differ_from_each_other_speak_for_themselves(audited):
    result = audited(OTHER, SAME)
    assert (result.verdict, made(result), noted(result)) == (Verdict.NONDETERMINISTIC, "ss", [])


def test_it_is_not_held_against_repeats_that_found_a_newer_file(audited):
    repeat = Play(OTHER.writes, reads=("open:in.txt", "open:new.h"))
    result = audited(repeat, files=SOURCES | {"new.h": ""})
    assert (result.verdict, made(result)) == (Verdict.REPRODUCIBLE, "ss")
    assert noted(result) == [(NoteKind.RECORDED_INPUT_CHANGED, "new.h")]


def test_repeats_that_all_fail_are_a_failure_and_no_difference(audited):
    assert audited(Play(code=1)).verdict is Verdict.FAILED


@pytest.mark.parametrize(
    ("lookup", "verdict"),
    [("list:/home/ann/plugins", Verdict.NONDETERMINISTIC), ("open:/home/ann/new.h", Verdict.ERROR)],
)
def test_a_folder_outside_the_root_that_it_only_probes_is_no_trouble(tmp_path, lookup, verdict):
    plays = (Play({"out": text}, absent=(lookup,)) for text in "ab")
    context = scripted_context(tmp_path, SOURCES, *plays)
    context.tree_index.withheld = WithheldNames.of([(Mark.UNEXPLORED, "/home")])
    assert audit_one(context, recorded_build(SOURCES, SAME.writes)).verdict is verdict


def test_only_final_files_are_marked_final(audited):
    both = {"out": "one", "main.o": "two"}
    result = audited(Play(both), writes=both, final=("out",))
    for run in result.runs:
        assert {o.path: o.final for o in run.outputs} == {"out": True, "main.o": False}


@pytest.mark.slow
def test_debug_info_inside_a_pack_counts_as_audited(tmp_path):
    write(tmp_path, {"x.hlsl": "float4 main() : SV_Target { return 1; }"})
    dxc(["-T", "ps_6_0", "-Zi", "-Qembed_debug", "x.hlsl", "-Fo", "x.dxil"], tmp_path)
    context = make_context(tmp_path, {"x.dxil": tmp_path / "x.dxil"})
    assert audit_one(context, script("echo our header; cat x.dxil")).debug_info
