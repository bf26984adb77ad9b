import os
import threading
import zipfile
from dataclasses import replace

import pytest

from app.reports.bug_report import bug_report
from tests.support.audits import audit_one, command, make_context, script
from tests.support.tools import EXAMPLES, PAIRS, newest
from workers.diagnosis import diagnose as diagnose_module
from workers.diagnosis import factors
from workers.diagnosis.diagnose import diagnose
from workers.diagnosis.replay import replay
from workers.model.conditions import Variation
from workers.model.notes import DiagnosisStage, Note, NoteKind
from workers.model.request import Against, AuditOptions
from workers.stop import StoppedError

pytestmark = pytest.mark.slow

FILES = {
    "texture_array.hlsl": EXAMPLES / "texture_array.hlsl",
    "blend.c": EXAMPLES / "blend.c",
    "stamp.c": PAIRS / "clang-build-time" / "stamp.c",
    "versions.c": PAIRS / "clang-symver-order" / "versions.c",
}
TEXTURE_ARRAY = "dxc -T ps_6_6 -E main -Zi -Qembed_debug texture_array.hlsl"
RANDOM = "head -c 16 /dev/urandom"
SET = "{str(n) for n in range(40)}"
# Differs with ASLR on, and repeats with it off, whatever the allocator's settings.
ADDRESS = "grep -m1 stack /proc/self/maps"


@pytest.fixture
def context(tmp_path):
    return make_context(tmp_path, FILES)


def diagnosed(context, build, up_to=64, **options):
    result = audit_one(context, build, up_to=up_to, **options)
    assert result.verdict == "nondeterministic", result.message
    return diagnose(build, result, context, AuditOptions(**options), 600, bug_report)


def kinds(diagnosis):
    return [note.kind for note in diagnosis.note_facts]


def members(context, diagnosis):
    with zipfile.ZipFile(context.artifacts / diagnosis.bundle) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist() if not name.endswith("/")}


def test_a_heap_fault_is_blamed_on_the_heap_alone_and_followed_to_its_pass(context):
    found = diagnosed(context, command(TEXTURE_ARRAY), vary=list(Variation), same_process=True)
    assert (found.state, found.factors) == ("done", ["heap"])
    assert found.first_pass == "hlsl-dxil-lower-handle-for-lib"
    changed = [line for line in found.excerpt if line.startswith(("-", "+"))]
    assert {line[0] for line in changed if "Layers_texture_2d" in line} == {"-", "+"}
    assert len(set(found.seeds)) == 2
    assert "Upgrade DXC" in found.remedies[0]
    report = members(context, found)["report.md"].decode()
    for fact in (TEXTURE_ARRAY, "1.8.0.4597", found.first_pass, "issues/8171", "heap seed"):
        assert fact in report


def test_a_second_factor_is_found_beside_a_heap_fault(context):
    found = diagnosed(context, command(TEXTURE_ARRAY + " -I /src/inc"), vary=["path", "user"])
    assert found.factors == ["heap", "path"]


@pytest.mark.usefixtures("llvm_16")
def test_a_fault_in_writing_the_output_follows_no_pass(context):
    found = diagnosed(context, command("clang-16 -c -flto=thin versions.c"))
    assert (found.factors, found.first_pass, len(found.seeds)) == (["heap"], None, 2)
    assert kinds(found)[0] is NoteKind.AFTER_ALL_PASSES


@pytest.mark.parametrize(
    ("source", "factor", "remedy", "shown"),
    [
        ("stamp.c", "time", "SOURCE_DATE_EPOCH", "2033"),
        ("-g blend.c", "path", "-ffile-prefix-map", "DIFile"),
    ],
)
def test_a_leak_in_clang_is_blamed_on_its_factor_before_any_pass(
    context, few_samples, source, factor, remedy, shown
):
    build = command(f"{newest('clang').rpartition('/')[2]} -c -emit-llvm {source}")
    found = diagnosed(context, build, vary=list(Variation))
    assert (found.factors, found.first_pass, found.seeds) == ([factor], None, [])
    assert NoteKind.BEFORE_ANY_PASS in kinds(found)
    assert shown in "".join(found.excerpt)
    assert remedy in found.remedies[0]


def test_a_date_is_not_blamed_on_the_first_pass_of_a_clang_that_dumps_nothing_earlier(
    context, few_samples
):
    found = diagnosed(context, command("clang-14 -c -emit-llvm stamp.c"))
    assert (found.factors, found.first_pass) == (["time"], None)
    assert kinds(found)[0] is NoteKind.BEFORE_ANY_PASS


def test_the_remedy_for_the_build_path_works(context):
    build = command("clang -c -emit-llvm -g blend.c -ffile-prefix-map=/src=.")
    assert audit_one(context, build, vary=["path"]).verdict == "reproducible"


def test_a_leak_in_dxc_shows_before_any_pass(tmp_path, few_samples):
    context = make_context(tmp_path, {"x.hlsl": EXAMPLES / "tonemap.hlsl"})
    found = diagnosed(
        context, command("dxc -T ps_6_0 -Zi -Qembed_debug /src/x.hlsl"), vary=["path"]
    )
    assert (found.factors, found.first_pass) == (["path"], None)
    assert kinds(found)[0] is NoteKind.BEFORE_ANY_PASS


@pytest.mark.parametrize(
    ("leak", "blamed"),
    [
        ("date +%z", ["locale"]),
        ("echo $SHELL", ["environment"]),
        ("uname -n", ["user"]),
        ("pwd; date -u +%Y", ["path", "time"]),
    ],
)
def test_only_what_leaks_is_blamed(context, few_samples, leak, blamed):
    found = diagnosed(context, script(leak), vary=list(Variation))
    assert found.factors == blamed
    assert len(found.remedies) == len(blamed)
    assert replay(context.artifacts / found.bundle, context.toolchains, context.executor).exact


def test_the_number_of_cpus_is_blamed_where_it_can_be_varied(context, few_samples):
    can_vary = len(os.sched_getaffinity(0)) > 1
    found = diagnosed(context, script("nproc; pwd"), vary=["cpus", "path"])
    untried = [n.subject for n in found.note_facts if n.kind is NoteKind.FACTOR_NOT_TRIED]
    assert (found.factors, untried) == (
        (["path", "cpus"], []) if can_vary else (["path"], ["cpus"])
    )


@pytest.mark.parametrize(
    ("leak", "blamed"),
    [
        ("date +%s%N", ["time"]),
        ("date +%N", ["time"]),
        ("date -r blend.c", ["time"]),
        ("touch new; date -r new; rm new", ["time"]),
        ("echo $$", ["process"]),
        ("ls -U", ["order"]),
        ("stat -c %i blend.c", ["inode"]),
        (f"python3 -ISc 'print({SET})'", ["random"]),
        (f"python3 -ISc 'print({SET})'; whoami", ["random", "user"]),
    ],
)
def test_what_the_second_run_varies_by_default_is_blamed(context, few_samples, leak, blamed):
    found = diagnosed(context, script(leak))
    assert (found.factors, found.seeds) == (blamed, [])
    assert replay(context.artifacts / found.bundle, context.toolchains, context.executor).differs


def test_a_factor_that_only_tips_a_heap_fault_is_not_blamed(context, few_samples):
    tipped = '[ -n "$SHADERAUDIT_VARIED" ] && [[ $GLIBC_TUNABLES != *mmap_max* ]]; echo $?'
    build = script(tipped)
    result = audit_one(context, script(RANDOM))
    found = diagnose(build, result, context, AuditOptions(vary=["environment"]), 600, bug_report)
    assert (found.factors, found.bundle) == ([], None)
    assert kinds(found)[-1] is NoteKind.DID_NOT_RECUR


def test_randomness_is_not_blamed_on_the_heap(context):
    found = diagnosed(context, script(RANDOM))
    assert (found.factors, found.seeds) == (["random"], [])
    assert kinds(found)[0] is NoteKind.DIFFERS_WHEN_PINNED
    again = replay(context.artifacts / found.bundle, context.toolchains, context.executor)
    assert (again.differs, again.exact) == (True, False)


def test_a_fault_that_no_seed_shows_falls_back_on_repetition(context, few_samples):
    found = diagnosed(context, script(ADDRESS))
    assert (found.factors, found.seeds) == (["heap"], [])
    assert kinds(found)[0] is NoteKind.SEEDS_AGREE
    assert replay(context.artifacts / found.bundle, context.toolchains, context.executor).differs


def test_a_sandbox_that_keeps_aslr_on_says_so(context, monkeypatch):
    monkeypatch.setattr(type(context.executor), "seeds_repeat", lambda _: False)
    found = diagnosed(context, script(ADDRESS))
    assert (found.factors, found.seeds, bool(found.bundle)) == (["heap"], [], True)
    assert kinds(found)[0] is NoteKind.HEAP_NOT_PINNED


def test_a_build_that_compiles_only_under_one_factor_is_diagnosed(context, few_samples):
    found = diagnosed(context, script("[ $PWD = /src ] || exit 1; echo"), vary=["path", "user"])
    assert found.factors == ["path"]
    assert replay(context.artifacts / found.bundle, context.toolchains, context.executor).exact


def test_the_side_that_varies_is_the_one_diagnosed(context, few_samples):
    build = command("clang -c -emit-llvm blend.c", against=Against(flags=("-g",)))
    assert diagnosed(context, build, up_to=0, vary=["path"]).factors == ["path"]


@pytest.mark.parametrize(
    "steps",
    [
        ["dxc -T lib_6_3 -Zi -Qembed_debug /src/fx/x.c @args.rsp"],
        [
            "clang-16 -g -Werror -c -emit-llvm x.c @args.rsp",
            "llvm-link-16 x.bc ../lib.ll -o y.bc",
            "opt-16 -O1 y.bc",
        ],
    ],
)
def test_a_bundle_holds_only_what_the_build_reads(tmp_path, few_samples, steps):
    read = {
        "fx/x.c": '#include "a b.h"\n#if 0\n#include "secret.h"\n#endif\nint f() { return A; }\n',
        "é inc/a b.h": '#include "empty/../deep/$c.h"\n',
        "é inc/deep/$c.h": "#define A 1\n",
        **({"lib.ll": "@g = global i32 1\n"} if len(steps) > 1 else {}),
    }
    unread = {"fx/args.rsp": '-I "../é inc"', "fx/secret.h": "", "é inc/empty/x": "", "fx/x.bc": ""}
    context = make_context(tmp_path, read | unread)
    found = diagnosed(context, command(*steps, directory="fx"), vary=["path"])
    assert found.bundle, found.note_facts
    held = members(context, found)
    assert {n for n in held if n.startswith("sources/")} == {f"sources/{name}" for name in read}
    for name in held.keys() - {"bundle.json", "report.md"}:
        assert name in held["report.md"].decode()
    assert replay(context.artifacts / found.bundle, context.toolchains, context.executor).exact


def test_a_bundle_holds_what_a_script_reads_and_only_the_names_of_what_it_lists(
    tmp_path, few_samples
):
    files = {"gen": "#!/bin/sh\npwd; cat inc/a\n", "real/a": "a", "all/secret": "s", "other": "o"}
    context = make_context(tmp_path, files)
    (context.sources / "gen").chmod(0o755)
    (context.sources / "inc").symlink_to("real")
    found = diagnosed(context, script("./gen; echo all/*"), vary=["path"])
    held = {n[8:]: data for n, data in members(context, found).items() if n[:8] == "sources/"}
    assert held == {"gen": files["gen"].encode(), "inc": b"real", "real/a": b"a", "all/secret": b""}
    assert replay(context.artifacts / found.bundle, context.toolchains, context.executor).exact


def test_no_bundle_is_made_that_would_not_work(context, few_samples):
    found = diagnosed(context, script("pwd; cat /proc/self/cwd/blend.c"), vary=["path"])
    assert (found.factors, found.bundle) == (["path"], None)
    [note] = (note for note in found.note_facts if note.kind is NoteKind.STAGE_FAILED)
    assert (note.subject, "needs more files" in note.reason) == (DiagnosisStage.BUNDLE, True)


def test_what_was_found_is_kept_when_time_runs_out(context, monkeypatch):
    def find_seeds_too_late(experiment, base):
        experiment.alarm.deadline = 0
        return factors.find_seeds(experiment, base)

    monkeypatch.setattr(diagnose_module, "find_seeds", find_seeds_too_late)
    found = diagnosed(context, script(ADDRESS))
    assert (found.factors, found.seeds, bool(found.bundle)) == (["heap"], [], True)
    assert found.note_facts[0] == Note(kind=NoteKind.STAGE_TIMED_OUT, subject=DiagnosisStage.SEEDS)


def test_the_budget_ends_a_compile_and_a_stop_ends_the_diagnosis(context):
    result, endless = audit_one(context, script(RANDOM)), script("sleep 3000")
    found = diagnose(endless, result, context, AuditOptions(timeout=3600), 0.5, bug_report)
    assert (found.state, found.factors) == ("done", [])
    assert (kinds(found)[0], found.timed_out) == (NoteKind.STAGE_TIMED_OUT, True)
    (stop := threading.Event()).set()
    with pytest.raises(StoppedError):
        diagnose(endless, result, replace(context, stop=stop), AuditOptions(), 600, bug_report)


def test_a_build_that_cannot_be_read_here_is_skipped(context):
    result = audit_one(context, script(RANDOM))
    found = diagnose(command("absent x.c"), result, context, AuditOptions(), 600, bug_report)
    assert (found.state, kinds(found)) == ("skipped", [NoteKind.DIAGNOSIS_FAILED])
    assert "absent" in found.note_facts[0].reason
