"""Verdicts, from real compilers and from scripts that misbehave on cue."""

import hashlib
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

import bitcode
from bitcode.comparison import Impact, Kind, PartStatus
from tests.support.audits import audit_all, audit_one, command, make_context, script
from tests.support.scripted import Play, ScriptedExecutor
from tests.support.tools import EXAMPLES, PAIRS, dxc_library
from workers.audit import auditor, runner
from workers.audit.series import MAX_RUNS_TO_CAPTURE
from workers.executors.executor import RunRequest
from workers.executors.unsandboxed import Unsandboxed
from workers.model.conditions import Variation, second_run
from workers.model.evidence import Assignment
from workers.model.request import Against, AuditOptions, Build
from workers.model.results import BuildResult, RunStatus, Verdict, Witness
from workers.stop import StoppedError
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

FILES = {
    "flaky.hlsl": EXAMPLES / "texture_array.hlsl",
    "tonemap.hlsl": EXAMPLES / "tonemap.hlsl",
    "blend.c": EXAMPLES / "blend.c",
    "versions.c": PAIRS / "clang-symver-order" / "versions.c",
    "unit.c": "int unit(int x) { return x + 1; }\n",
    "broken.hlsl": "float4 main() : SV_Target { return nothing; }\n",
    "shouting.hlsl": '#include "TONEMAP.hlsl"\n',
}
TONEMAP = "dxc -T ps_6_0 tonemap.hlsl"
STOPPED = "kill -XFSZ $$"


@pytest.fixture
def context(tmp_path):
    return make_context(tmp_path, FILES)


@pytest.fixture
def cued(tmp_path):
    """Audits a build whose n-th run does the n-th thing, or the last once there are no more."""
    context = make_context(tmp_path, backend=Unsandboxed)
    counter = tmp_path / "runs"
    counter.touch()

    def audit(*cues, **options):
        cases = "".join(f"{n}) {cue};; " for n, cue in enumerate(cues[:-1], 1))
        text = f"echo >> {counter}; case $(wc -l < {counter}) in {cases} *) {cues[-1]};; esac"
        return audit_one(context, script(text), **options)

    return audit


def stored(context):
    files = list(context.artifacts.glob("*"))
    assert all(hashlib.sha256(file.read_bytes()).hexdigest() == file.name for file in files)
    return {file.name for file in files}


def counts(result):
    return [variant.count for variant in result.variants]


def sighting(result):
    return Witness(inputs=result.inputs, digest="0" * 64, job="job-7", host="rack-2")


def test_steady_builds_are_reproducible_and_leave_no_artifacts(context):
    lines = [TONEMAP, f"{TONEMAP} -Zi -Qembed_debug", "clang -c -g blend.c"]
    results = audit_all(context, map(command, lines))
    assert [result.verdict for result in results] == [Verdict.REPRODUCIBLE] * 3
    assert [result.debug_info for result in results] == [False, True, True]
    assert [counts(result) for result in results] == [[2]] * 3
    assert results[0].commands == [[*TONEMAP.split(), "-Fo", "tonemap.dxil"]]
    assert [run.conditions for run in results[0].runs] == [[], second_run().describe()]
    assert not stored(context)


def test_a_real_fault_in_dxc_is_caught_explained_and_recognised(context):
    result = audit_one(context, command("dxc -T ps_6_6 -Zi -Qembed_debug flaky.hlsl"), up_to=40)
    assert result.verdict is Verdict.NONDETERMINISTIC
    assert result.comparison.impact is Impact.DEBUG
    parts = {part.name: part.status for part in result.comparison.parts}
    assert (parts["ILDB"], parts["DXIL"]) == (PartStatus.DIFFERENT, PartStatus.IDENTICAL)
    assert [fault.id for fault in result.known] == ["dxc-8171"]
    assert result.comparison.runs == (1, len(result.runs))
    assert stored(context) == {result.runs[n - 1].outputs[0].digest for n in result.comparison.runs}
    assert BuildResult.model_validate_json(result.model_dump_json()) == result


@pytest.mark.usefixtures("llvm_16")
def test_a_real_fault_in_clang_is_caught(context):
    result = audit_one(context, command("clang-16 -c -flto=thin versions.c"), up_to=40)
    assert result.verdict is Verdict.NONDETERMINISTIC


def test_a_fault_that_is_stripped_from_the_shader_is_found_in_its_pdb(context):
    line = "dxc -T ps_6_6 -Zi -Qstrip_debug flaky.hlsl -Fo out/a.cso -Fd pdb/ -Fre out/a.ref"
    result = audit_one(context, command(line), up_to=40)
    assert [output.label for output in result.runs[0].outputs] == ["object", "pdb", "reflection"]
    assert {finding.output for finding in result.comparison.findings} == {"pdb"}


def test_a_failure_shows_the_compilers_message_and_a_hint(context):
    syntax, case = audit_all(
        context, [command("dxc -T ps_6_0 broken.hlsl"), command("dxc -T ps_6_0 shouting.hlsl")]
    )
    assert (syntax.verdict, case.verdict) == (Verdict.FAILED, Verdict.FAILED)
    assert "undeclared identifier 'nothing'" in syntax.message
    assert "the name on disk is tonemap.hlsl" in case.message


def test_a_depfile_does_not_stand_in_for_the_shader(context):
    plain, with_depfile = audit_all(context, [command(TONEMAP), command(f"{TONEMAP} -MD -MF t.d")])
    assert with_depfile.runs[0].outputs == plain.runs[0].outputs


def test_bad_builds_affect_only_themselves(context):
    builds = {
        "crashed with SIGSEGV": script("kill -SEGV $$"),
        "left no output": Build(name="lazy", steps=(("sh", "true", "-o", "out"),)),
        "outside the source root": command(f"{TONEMAP} -Fo ../a.dxil"),
        "directory '..' is outside": command(TONEMAP, directory=".."),
        "unknown toolchain 'fxc'": command("fxc a.hlsl"),
        "wrote more than": script(STOPPED),
        "could not be run": command(f"{TONEMAP} -Fo unit.c/a.dxil"),
        "too long": script("#" * 200_000),
        "": command(TONEMAP),
    }
    results = audit_all(context, builds.values())
    assert [r.verdict for r in results] == [*["failed"] * 4, *["error"] * 4, "reproducible"]
    for words, result in zip(builds, results, strict=True):
        assert words in result.message


def test_the_builds_after_one_that_breaks_its_sandbox_get_another(tmp_path):
    context = make_context(tmp_path, backend=Unsandboxed)
    # The agent cannot clear up once it is killed, so the build does.
    breaker = script("rm -rf ${TMPDIR%/tmp}; kill -KILL $PPID")
    results = audit_all(context, [script("echo a"), breaker, script("echo b")])
    assert [result.verdict for result in results] == ["reproducible", "error", "reproducible"]


def test_a_stopped_run_is_tried_again_and_is_no_evidence(cued):
    result = cued("echo a", f"echo b; {STOPPED}", "echo a")
    assert result.verdict is Verdict.REPRODUCIBLE
    assert [run.status for run in result.runs] == [RunStatus.OK] * 2


def test_a_build_that_is_stopped_again_is_an_error(cued):
    result = cued("echo a", STOPPED)
    assert result.verdict is Verdict.ERROR
    assert [run.status for run in result.runs] == ["ok", "stopped", "stopped"]


def test_a_build_that_never_ends_is_an_error(context):
    result = audit_one(context, script("sleep 100"), timeout=1)
    assert result.verdict is Verdict.ERROR
    assert "ran for more than 1 s" in result.message


@pytest.mark.parametrize(
    ("second", "verdict"), [("echo a", "reproducible"), ("echo b", "nondeterministic")]
)
def test_later_runs_that_are_stopped_do_not_undo_what_was_proved(cued, second, verdict):
    options = {"up_to": 8} if verdict == "reproducible" else {"runs": 4}
    result = cued("echo a", second, STOPPED, **options)
    assert (result.verdict, len(result.runs)) == (verdict, 2)
    assert result.note_facts[-1].kind == "runs-stopped"


def test_a_build_that_compiles_only_sometimes_is_nondeterministic(cued):
    result = cued("echo a", "echo 'error: bad luck' >&2; false", "echo a", runs=3)
    assert (result.verdict, result.comparison.impact) == (Verdict.NONDETERMINISTIC, Impact.UNKNOWN)
    assert result.comparison.runs == (1, 2)
    assert "only 2 of 3 runs" in result.comparison.findings[0].summary
    assert "bad luck" in result.message


def test_extra_runs_stop_at_the_first_difference(cued):
    result = cued("echo a", "echo a", "echo a", "echo b", "echo c", up_to=8)
    assert (counts(result), result.comparison.runs) == ([3, 1], (1, 4))


def test_a_build_that_fails_gets_no_extra_runs(cued):
    assert len(cued("false", up_to=8).runs) == 2


def test_earlier_runs_count_only_if_their_inputs_are_ours(context):
    build = command(f"{TONEMAP} -Zi -Qembed_debug")
    earlier = audit_one(context, build)
    earlier.runs[0].host = "elsewhere"
    resumed = audit_one(context, build, up_to=3, earlier=earlier)
    assert (resumed.runs[:2], len(resumed.runs), resumed.debug_info) == (earlier.runs, 3, True)
    (context.sources / "tonemap.hlsl").write_text(FILES["tonemap.hlsl"].read_text() + "\n")
    afresh = audit_one(replace(context), build, up_to=3, earlier=earlier)
    assert (afresh.runs[0].host != "elsewhere", len(afresh.runs)) == (True, 3)


def test_an_earlier_result_stands_if_starting_afresh_fails(cued):
    cues = "echo a", "echo a", STOPPED
    earlier = cued(*cues).model_copy(update={"inputs": "another worker's"})
    result = cued(*cues, up_to=8, earlier=earlier)
    assert (result.verdict, result.runs) == (Verdict.REPRODUCIBLE, earlier.runs)
    assert result.note_facts[-1].kind == "extra-runs-lost"


def test_a_finding_stands_where_its_files_cannot_be_kept(context):
    context.artifacts.touch()
    result = audit_one(context, script("echo $GLIBC_TUNABLES"))
    assert result.verdict is Verdict.NONDETERMINISTIC
    assert result.note_facts[0].kind == "outputs-not-kept"


def test_the_output_of_earlier_runs_is_chased_until_it_is_in_hand(cued):
    cues = "echo a", "echo a", "echo b", "echo b", "echo a", "echo c"
    result = cued(*cues, up_to=3, earlier=cued(*cues))
    assert (counts(result), result.comparison.runs) == ([3, 2], (1, 3))
    assert result.comparison.findings[0].kind is Kind.CHANGED


def test_the_chase_is_bounded(cued):
    cues = "echo a", "echo a", "echo b"
    result = cued(*cues, up_to=3, earlier=cued(*cues))
    assert (result.verdict, result.comparison.impact) == (Verdict.NONDETERMINISTIC, Impact.UNKNOWN)
    assert counts(result) == [2, 1 + MAX_RUNS_TO_CAPTURE]


def test_a_witness_leads_to_both_outputs(cued):
    cues = "echo a", "echo a", "echo a", "echo a", "echo b"
    earlier = cued(*cues)
    result = cued(*cues, earlier=earlier, witness=sighting(earlier))
    assert (result.verdict, result.comparison.runs) == (Verdict.NONDETERMINISTIC, (1, 5))
    assert result.witness == sighting(earlier)


@pytest.mark.parametrize("later", ["echo a", STOPPED, "false"])
def test_a_witness_decides_whatever_happens(cued, later):
    cues = "echo a", "echo a", later
    result = cued(*cues, witness=sighting(cued(*cues)))
    assert (result.verdict, result.comparison.impact) == (Verdict.NONDETERMINISTIC, Impact.UNKNOWN)
    assert "job job-7 on rack-2" in result.comparison.findings[0].summary


def test_a_witness_of_other_inputs_is_ignored(cued):
    result = cued("echo a", witness=Witness(inputs="x", digest="y", job="j", host="h"))
    assert (result.verdict, result.witness) == (Verdict.REPRODUCIBLE, None)


def test_each_output_shows_its_worst_difference_from_the_first_run(tmp_path):
    pairs = {"a": "debug-permuted/a", "mild": "debug-permuted/b", "b": "constant-changed/b"}
    files = {name: PAIRS / f"dxil-{pair}.dxil" for name, pair in pairs.items()}
    context = make_context(tmp_path, files, Unsandboxed)

    def step(output, *sources):
        counter = tmp_path / output
        text = f"echo >> {counter}; set -- {' '.join(sources)}; n=$(wc -l < {counter}); cat ${{!n}}"
        return script(text, output).steps[0]

    steps = step("x", "a", "mild", "b", "a"), step("y", "a", "a", "mild", "b")
    result = audit_one(context, Build(name="two", steps=steps), runs=4)
    worst = {f.output for f in result.comparison.findings if f.impact is Impact.CODE}
    assert (worst, result.comparison.runs) == ({"1:object", "2:object"}, (1, 3))
    assert (note := result.note_facts[-1]).kind == "findings-from-other-runs"
    assert (note.subject, note.numbers) == ("2:object", (1, 4))
    assert len(stored(context)) == 3


@pytest.mark.usefixtures("llvm_16")
def test_the_steps_of_a_build_share_their_files_and_are_all_compared(context):
    build = command(
        "clang-16 -c -emit-llvm blend.c -o obj/a.bc",
        "clang-16 -c -emit-llvm unit.c -o obj/b.bc",
        "llvm-link-16 obj/a.bc obj/b.bc -o all.bc",
        "opt-16 -O2 all.bc -o all.bc",
    )
    result = audit_one(context, build, lint=True)
    assert result.verdict is Verdict.REPRODUCIBLE
    outputs = result.runs[0].outputs
    assert [output.label for output in outputs] == [f"{n}:object" for n in (1, 2, 3, 4)]
    assert outputs[2].digest != outputs[3].digest
    assert [toolchain.name for toolchain in result.toolchains] == [
        "clang-16",
        "llvm-link-16",
        "opt-16",
    ]
    assert any("llvm.ident" in lint.summary for lint in bitcode.lint(result.lint_facts))


@pytest.mark.usefixtures("llvm_16")
def test_a_step_may_rewrite_its_own_input(tmp_path):
    context = make_context(tmp_path, {"m.ll": "define void @f() {\n  ret void\n}\n"})
    assert audit_one(context, command("opt-16 -S m.ll -o m.ll")).verdict is Verdict.REPRODUCIBLE


def test_configurations_are_compared_once_each_is_reproducible(context):
    flaky = "dxc -T ps_6_6 flaky.hlsl"
    same, debug, unsteady, broken = auditor.audit(
        [
            Assignment(build=command(line, against=Against(flags=flags)), up_to=up_to)
            for line, flags, up_to in [
                (TONEMAP, ("-D", "UNUSED"), 0),
                (TONEMAP, ("-Zi", "-Qembed_debug", "-Fd", "t.pdb"), 0),
                (flaky, ("-Zi", "-Qembed_debug"), 12),
                (TONEMAP, ("-E", "absent"), 0),
            ]
        ],
        context,
        AuditOptions(),
    )
    assert (same.verdict, [run.side for run in same.runs]) == (Verdict.SAME, list("aabb"))
    assert (debug.verdict, debug.comparison.impact) == (Verdict.DIFFERENT, Impact.DEBUG)
    assert (debug.comparison.runs, debug.problem[0], debug.debug_info) == ((1, 3), "d", True)
    assert "only B writes t.pdb" in [finding.summary for finding in debug.comparison.findings]
    assert unsteady.verdict is Verdict.NONDETERMINISTIC
    assert [unsteady.runs[n - 1].side for n in unsteady.comparison.runs] == ["b", "b"]
    assert (broken.verdict, broken.message[:7]) == (Verdict.FAILED, "Side B:")


def test_findings_quote_the_jobs_sources(context):
    against = Against(flags=("-fwrapv",))
    result = audit_one(context, command("clang -c -emit-llvm -g unit.c", against=against))
    quoted = {place.text for finding in result.comparison.findings for place in finding.locations}
    assert quoted == {FILES["unit.c"].strip()}


def test_inputs_cover_what_decides_the_outputs_and_nothing_else(context, tmp_path):
    def inputs(build=None, on=context, **options):
        return audit_one(on, build or command(TONEMAP), **options).inputs

    (moved := tmp_path / "lib").mkdir()
    library = shutil.copy(dxc_library(), moved)
    elsewhere = make_context(
        tmp_path / "other", FILES | {"unread.h": ""}, toolchains={"new": from_path("new", library)}
    )
    usual = inputs()
    assert inputs(command("new /Tps_6_0 tonemap.hlsl"), elsewhere, runs=3, timeout=50) == usual
    others = [
        inputs(command(f"{TONEMAP} -O1")),
        inputs(command(TONEMAP, directory="sub")),
        inputs(command(TONEMAP, against=Against())),
        inputs(on=make_context(tmp_path / "edited", {"tonemap.hlsl": FILES["broken.hlsl"]})),
        inputs(on=replace(context, executor=Unsandboxed())),
        inputs(vary=(Variation.PATH,)),
    ]
    assert len({usual, *others}) == 1 + len(others)


def test_results_keep_their_order_across_sandboxes_and_threads(context, monkeypatch):
    monkeypatch.setattr(auditor, "RUNS_PER_SANDBOX", 4)
    assignments = [Assignment(build=script(f"echo {n}")) for n in range(10)]
    digests = [hashlib.sha256(f"{n}\n".encode()).hexdigest() for n in range(10)]

    def check(parallel):
        seen = []
        on = replace(context, parallel=parallel)
        results = auditor.audit(assignments, on, AuditOptions(), seen.append)
        assert [result.runs[1].outputs[0].digest for result in results] == digests
        assert sorted(seen, key=results.index) == results

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, [1, 3]))


def test_builds_share_sandboxes_but_two_runs_of_one_build_never_do(context, monkeypatch):
    class Counting(ScriptedExecutor):
        @contextmanager
        def open(self, *arguments):
            sandboxes.append(served := [])

            def run(request, *rest):
                served.append(request.recipe.key)
                return self.run(request, *rest)

            yield SimpleNamespace(run=run)

    sandboxes = []
    monkeypatch.setattr(auditor, "RUNS_PER_SANDBOX", 2)  # This makes the groups small.
    monkeypatch.setattr(runner, "next_tick", lambda seconds: 0)
    assignments = [Assignment(build=script(f"echo {n}")) for n in range(6)]
    on = replace(context, executor=Counting(Play({"out": "same"})))

    auditor.audit(assignments, on, AuditOptions(runs=2))
    assert [len(served) for served in sandboxes] == [6, 6]

    sandboxes.clear()
    auditor.audit(assignments, on, AuditOptions(runs=5))
    assert sum(map(len, sandboxes)) == 30
    assert all(len(served) == len({*served}) for served in sandboxes)


def test_an_error_in_the_callback_ends_that_audit_alone(context):
    with pytest.raises(ZeroDivisionError):
        auditor.audit([Assignment(build=script("true"))], context, AuditOptions(), lambda _: 1 / 0)
    assert not context.stop.is_set()
    context.stop.set()
    with pytest.raises(StoppedError):
        audit_one(context, script("true"))


def test_a_group_waits_for_the_clock_only_if_its_first_run_must():
    def group(*times):
        audits = {n: iter([RunRequest(None, None, not_before=at)]) for n, at in enumerate(times)}
        return auditor._BuildGroup(audits, runner=None, deliver=None)

    assert (group(0, math.inf).must_wait(), group(math.inf, 0).must_wait()) == (False, True)
