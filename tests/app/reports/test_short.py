"""The text that a terminal gets without --verbose."""

import re

import pytest

from app.cli.job_flow import exit_status
from app.client.progress import Progress
from app.model.report import JobState
from app.model.scope import SkippedCommand
from app.reports import note_text
from app.reports.forms import FORMS, Format, text
from tests.support.reports import (
    DIAGNOSIS,
    DXC,
    baseline_of,
    differing,
    failed,
    report_of,
    reproducible,
)
from workers.model.notes import Note, NoteKind, NotReused, ReuseObstacle

WHY = {"reason": "Reported", "link": "https://example.com/1"}
NO_CLOCK = Note(kind="variation-not-applied", subject="time", reason="libfaketime is missing")


@pytest.fixture
def shown(capsys):
    def show(results, verbose=False, **options):
        text.print_report(report_of(results, **options), verbose=verbose)
        return re.sub(" +", " ", capsys.readouterr().out)

    return show


def reused(name):
    result = reproducible(name)
    for run in result.runs:
        run.job = "earlier"
    return result


def test_a_pass_says_what_was_covered_what_was_reused_and_the_verdict(shown):
    assert shown([reproducible("a.hlsl", debug_info=False), reproducible("b.hlsl")]) == (
        "✓ a.hlsl, b.hlsl identical in 2 runs\n"
        "Each build was repeated alone. --verbose gives the conditions and notes.\n"
        "Passed. 2 builds in 4 runs: 2 reproducible.\n"
    )
    assert "1 reused, with 2 earlier runs" in shown([reused("a"), reproducible("b")])


def test_a_pass_stays_within_four_lines_whatever_there_is_to_say(shown):
    results = [reproducible(f"s{n}", 2 + n % 7, note_facts=[NO_CLOCK]) for n in range(40)]
    results += [differing(f"w{n}", problem=f"n1-debug-{n}") for n in range(30)]
    options = {
        "baseline": baseline_of([reproducible("gone")], results),
        "skipped": [SkippedCommand(command="fxc a.hlsl", reason="it is unknown")],
        "skipped_count": 1,
        "strict": False,
    }

    lines = shown(results, options=options, policy={"waivers": [WHY]}, served=True).splitlines()

    assert len(lines) == 4
    assert lines[0].startswith("! w") and lines[0].endswith("waived")
    assert lines[1] == "! This machine could not vary time. Absent from this job: gone."
    assert lines[3].startswith("Passed.") and "1 command skipped" in lines[3]


def test_a_failure_gives_the_command_the_difference_the_cause_and_the_remedy(shown):
    build = differing("a.hlsl")
    build.runs[1].conditions = ["other time"]
    short, full = (shown([build], verbose, diagnosis=DIAGNOSIS) for verbose in (False, True))

    labels = re.findall(r"(?m)^ (ran|ILDB|cause|remedy) ", short)
    assert labels == ["ran", "ILDB", "cause", "remedy"]
    assert "--verbose gives the digests, conditions and waiver text." in short
    for detail in (build.runs[0].outputs[0].digest, "other time", "waivers]]", "toolchain id"):
        assert (detail in short, detail in full) == (False, True)


def test_the_waiver_that_replaces_an_outdated_one_is_printed_unasked(shown):
    build, old = differing("a.hlsl"), {"problem": "n1-debug-0000000000", **WHY}
    assert f'problem = "{build.problem}"' in shown([build], policy={"waivers": [old]})


def test_a_skipped_command_takes_one_short_line(shown):
    skipped = [SkippedCommand.of(["fxc", *["-DA=1"] * 200, "a.hlsl"], "fxc is unknown")]
    output = shown([reproducible("a")], options={"skipped": skipped, "skipped_count": 1})
    assert re.search(r"(?m)^ fxc -DA=1.{,90}a\.hlsl$", output)


def test_only_builds_that_were_reused_are_said_to_be(shown):
    results = [reused("old.hlsl"), reproducible("new.hlsl", 8)]
    assert shown(results).startswith("✓ new.hlsl, old.hlsl identical in 2 to 8 runs\n")
    full = shown([reused("old.hlsl"), reproducible("new.hlsl")], True)
    assert (full.count("(reused)"), "✓ new.hlsl identical in 2 runs\n" in full) == (1, True)


@pytest.mark.parametrize(("program", "times"), [("dxc", 2), ("date", 0)])
def test_only_a_compiler_fails_to_compile(shown, program, times):
    build = failed("a", toolchains=[DXC.model_copy(update={"name": program})])
    assert shown([build]).count("failed to compile") == times


def test_verbose_says_why_each_build_was_not_reused(shown):
    why = NotReused(obstacle="source-changed", path="common.h")
    results = [reproducible(f"s{n}", not_reused=why) for n in range(12)]
    assert shown(results, True).count(": common.h has changed\n") == 12
    assert "common.h" not in shown(results)


def test_repeats_that_agree_against_the_recorded_run_are_told_as_that(shown):
    build = differing("a.hlsl")
    build.runs[0].recorded = True
    build.runs.append(build.runs[1])
    output = shown([build])
    assert "identical in 2 repeats, but unlike the recorded run" in output
    assert "your recorded run counts as the first" in output
    assert "1 build in 2 repeats" in output


@pytest.mark.parametrize(
    ("program", "advice"),
    [("glslc", "-g (glslc)"), ("dxc", "-Zi -Qembed_debug (dxc)"), ("gzip", "")],
)
def test_the_advice_on_debug_info_fits_the_compiler(shown, program, advice):
    toolchains = [DXC.model_copy(update={"name": program})]
    output = shown([reproducible("a", debug_info=False, toolchains=toolchains)], True)
    assert "".join(re.findall(r"audit with (.*)\.", output)) == advice


@pytest.mark.parametrize("form", [form for form in FORMS if form != "checksums"])
def test_a_named_variation_that_was_not_applied_is_trouble_in_every_form(form):
    results = [reproducible("a", note_facts=[NO_CLOCK])]
    named = report_of(results, options={"vary": ["time"]})
    assert (exit_status(named.summary), exit_status(report_of(results).summary)) == (2, 0)
    assert "libfaketime is missing" in "".join(Format(form).render(named))


def test_every_note_and_obstacle_has_words_of_its_own():
    notes = [Note(kind=kind, subject="x", reason="y", numbers=(1,)) for kind in NoteKind]
    assert len({*map(note_text.sentence, notes), "x: y."}) == len(NoteKind) + 1
    assert all(note_text.why_not_reused(NotReused(obstacle=each)) for each in ReuseObstacle)


def test_the_first_failure_is_told_once_while_the_job_goes_on(capsys):
    progress = Progress()
    for results in ([reproducible("a")], [differing("b")], [differing("b"), differing("c")]):
        progress.announce(report_of(results, state=JobState.RUNNING).summary)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Failing so far: b (debug info only).")


def test_a_short_pass_says_that_its_recording_is_out_of_date(shown):
    note = Note(kind="recorded-input-changed", subject="a.c")
    assert "out of date, since a.c changed" in shown([reproducible("a", note_facts=[note])])
