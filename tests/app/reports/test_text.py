import re
import sys
import tomllib

import pytest

from app.model.report import JobState
from app.policy import Policy
from app.reports.forms import text
from bitcode import Lint
from tests.support.reports import (
    DIAGNOSIS,
    JOB,
    SERVER,
    different,
    differing,
    failed,
    report_of,
    reproducible,
)
from workers.model.diagnosis import Diagnosis
from workers.model.results import BuildResult

WHY = {"reason": "Reported upstream", "link": "https://bugs.example.com/1"}


def shown(results, **options):
    """The text, but for the width of its columns."""
    return re.sub(" +", " ", "".join(text.render(report_of(results, **options))))


def test_a_problem_is_explained_from_its_records_to_its_bundle():
    build = differing("static_globals.hlsl")
    output = shown([reproducible("tonemap.hlsl"), build], diagnosis=DIAGNOSIS, served=True)

    assert output.startswith(
        "✗ static_globals.hlsl 2 outputs in 2 runs debug info only: the code is identical\n ran "
    )
    for expected in [
        "global.kFloor",
        'cause heap layout; first visible after "Lower static global into Alloca"',
        "known resembles DirectXShaderCompiler PR 8899",
        "remedy -Qstrip_debug with -Fd",
        f"seen ×1 {build.runs[0].outputs[0].digest} out.dxil",
        f"×1 {build.runs[1].outputs[0].digest} out.dxil",
        "ran dxc -T cs_6_0 -Zi -Qembed_debug static_globals.hlsl -Fo out.dxil",
        f"{SERVER}/api/v1/jobs/{JOB}/builds/2/bundle",
        f"id {build.problem}",
        "✓ tonemap.hlsl identical in 2 runs",
        "hold on Linux x86_64, in bubblewrap, for\n dxc: 1.8.0.4597, toolchain id ",
    ]:
        assert expected in output
    assert output.endswith("Failed. 2 builds in 4 runs: 1 nondeterministic, 1 reproducible.\n")


def test_a_terminal_gets_sentences_wrapped_and_commands_whole(capsys, monkeypatch):
    report = report_of([differing("a_shader_with_a_long_name.hlsl")], diagnosis=DIAGNOSIS)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")

    text.print_report(report, verbose=True)

    output = re.sub("\x1b.[0-9]*m", "", capsys.readouterr().out)
    lead, margin = re.search("(.*)-Qstrip_debug with -Fd .*\n( *).*its PDB", output).groups()
    assert len(lead) == len(margin)
    assert "-Qembed_debug a_shader_with_a_long_name.hlsl -Fo out.dxil\n" in output
    assert output.split() == "".join(text.render(report)).split()


def test_37_shaders_with_the_same_difference_read_as_one_problem():
    output = shown([differing(f"s{n}.hlsl") for n in range(37)])

    assert output.startswith("✗ 37 builds vary in the same way debug info only")
    assert (output.count("✗"), output.count(" ran ")) == (1, 1)
    assert "s4.hlsl\n and 32 more" in output


def test_the_suggested_waiver_works_once_its_blanks_are_filled_in():
    results = [differing("a.hlsl"), differing("b.hlsl")]
    snippet = shown(results).partition("blanks filled in:\n")[2].partition("\n\n")[0]
    (waiver,) = tomllib.loads(snippet)["policy"]["waivers"]

    output = shown(results, policy=Policy(waivers=[waiver | WHY]))

    assert output.startswith("! 2 builds vary in the same way")
    assert "global.kFloor" in output
    assert "waived Reported upstream (https://bugs.example.com/1, until 2026-05-31)" in output
    assert output.endswith("Passed. 2 builds in 4 runs: 2 nondeterministic; 2 waived.\n")


def test_a_partly_waived_problem_is_shown_by_a_build_that_fails():
    waivers = [
        {"builds": "a*", **WHY},
        {"builds": "b*", "expires": "2026-03-01", **WHY},
        {"problem": "n1-code-0123456789", **WHY},
    ]
    output = shown([differing("a.hlsl"), differing("b.hlsl")], policy={"waivers": waivers})

    assert "e.g. b.hlsl" in output
    assert "waived 1 of 2 builds: Reported upstream" in output
    assert "The waiver for builds b* expired on 2026-03-01" in output
    assert "The waiver for problem n1-code-0123456789 covered nothing" in output
    assert "builds a*" not in output


def test_a_difference_below_fail_on_is_shown_after_what_fails():
    output = shown([differing("a.hlsl"), failed("b.hlsl")], policy={"fail_on": "code"})

    assert output.index("✗ b.hlsl") < output.index("! a.hlsl")
    assert "fail_on lets 1 build pass" in output


def test_configurations_are_compared_and_never_called_nondeterministic():
    same = reproducible("c.hlsl", verdict="same")
    output = shown([different("a.hlsl"), different("b.hlsl"), same])

    assert output.startswith("✗ 2 builds differ between configurations in the same way")
    assert "B ran dxc -T cs_6_0 -Zi -Qembed_debug a.hlsl -Fo out.dxil -DWHITE=8" in output
    assert "✓ c.hlsl the same in both configurations" in output
    assert not any(word in output for word in ("nondeterministic", "vary", "outputs in"))


def test_failures_with_one_message_are_grouped_and_shown_from_the_error():
    warnings = "".join(f"x.hlsl:{n}:1: warning: unused\n" for n in range(40))
    noisy = failed("x.hlsl", warnings + "x.hlsl:50:2: error: expected ';'\n" + warnings)
    lost = BuildResult(name="y.hlsl", verdict="error", message="No worker finished it.")
    output = shown([*(failed(f"s{n}.hlsl") for n in range(30)), noisy, lost])

    assert output.count("undeclared identifier 'uv'") == 1
    assert "✗ 30 builds with the same message failed to compile" in output
    assert "error: expected ';'" in output
    assert "and 69 more lines" in output
    assert "✗ y.hlsl could not be audited\n why No worker finished it." in output


def test_failures_that_share_only_an_exit_status_are_each_shown():
    logs = ["dxc failed : No such file or directory: a.hlsl", "Unknown argument: '-Zii'"]
    output = shown([failed(log[:3], log, message="dxc exited with status 1.") for log in logs])

    assert all(log in output for log in logs)
    assert "the same message" not in output


def test_a_build_of_several_outputs_says_which_differ():
    build = differing("a.hlsl")
    for run in build.runs:
        run.outputs.append(run.outputs[0].model_copy(update={"label": "pdb", "path": "out.pdb"}))

    assert "files different: out.dxil; identical: out.pdb" in shown([build])
    assert "files" not in shown([differing("a.hlsl")])


def test_a_long_line_of_a_pass_dump_is_cut_to_what_changed():
    common = "call void @f(" + "i32 0, " * 60
    excerpt = ["@@ IR Dump After SROA", " context", f"-{common}%old)", f"+{common}%new)"]
    diagnosis = DIAGNOSIS.model_copy(update={"excerpt": excerpt})

    output = shown([differing("a.hlsl")], diagnosis=diagnosis)

    assert re.search(r"│ - ….{,90}%old\)\n │ \+ ….{,90}%new\)\n", output)
    assert "context" not in output


def test_a_build_that_compiles_only_sometimes_says_so():
    runs = [*reproducible("a.hlsl").runs, failed("a.hlsl", "Segmentation fault").runs[0]]
    output = shown([differing("a.hlsl", runs=runs)])

    assert output.startswith("✗ a.hlsl compiled in only 2 of 3 runs\n")
    assert "Segmentation fault" in output


def test_many_reproducible_builds_are_counted_by_their_runs():
    output = shown([reproducible(f"s{n}.hlsl", runs=8 if n < 20 else 2) for n in range(23)])

    assert output.startswith("✓ 20 builds identical in 8 runs\n✓ 3 builds identical in 2 runs")


def test_what_does_not_fit_is_counted():
    problems = [differing(f"p{n}.hlsl", problem=f"p{n}") for n in range(125)]
    failures = [failed(f"f{n}.hlsl", f"error: number {n}") for n in range(22)]
    lints = [Lint("duplicate-named-metadata", f"llvm.ident repeats in {n}.bc") for n in range(101)]
    output = shown(problems + failures, lints=lints)

    assert "✗ lint duplicate-named-metadata llvm.ident repeats in 0.bc" in output
    assert "5 more problems, 2 more failed builds, 1 more lint." in output


def test_a_job_without_debug_info_is_told_so():
    plain = reproducible("a.hlsl", debug_info=False)

    assert "No debug info was audited" in shown([plain])
    assert "No debug info" not in shown([plain, reproducible("b.hlsl")])
    assert "No debug info" not in shown([failed("a.hlsl")])


@pytest.mark.parametrize(
    ("diagnosis", "cause"),
    [
        (Diagnosis(state="pending"), "still being looked for"),
        (Diagnosis(state="done"), "not found"),
        (Diagnosis(state="done", factors=["path", "time"]), "the build path and the clock"),
        (
            Diagnosis(state="done", factors=["user", "time", "heap"]),
            "user and host name; the clock; heap layout",
        ),
        (Diagnosis(state="skipped", notes=["The time ran out."]), "The time ran out."),
    ],
)
def test_a_diagnosis_is_shown_in_any_state(diagnosis, cause):
    assert f"cause {cause}\n" in shown([differing("a.hlsl")], diagnosis=diagnosis)


def test_an_unfinished_job_says_how_far_it_got_and_blames_no_waiver():
    waiting = "No worker has dxc."
    assert shown([], state=JobState.QUEUED, total=3, waiting_for=waiting) == (
        f"Queued. 3 builds waiting for a worker. {waiting}\n"
    )
    for state in (JobState.RUNNING, JobState.CANCELLED):
        output = shown([reproducible("a.hlsl")], state=state, total=3, policy={"waivers": [WHY]})
        assert output.endswith(f"{state.title()}. 1 of 3 builds audited: 1 reproducible.\n")
        assert "waiver" not in output


def test_save_is_not_advised_to_one_who_gave_it():
    assert "--save FOLDER keeps" in shown([differing("a")], diagnosis=DIAGNOSIS)
    saved = shown([differing("a")], diagnosis=DIAGNOSIS, saved_in="found")
    assert "--save" not in saved and "found has its bundle.zip" in saved
