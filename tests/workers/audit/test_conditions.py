import shutil
from dataclasses import replace

import pytest

from tests.support.audits import audit_all, audit_one, command, make_context, script
from tests.support.tools import EXAMPLES, dxc_library, lacking
from workers.audit.context import read_recipe
from workers.audit.runner import Runner
from workers.executors.executor import RunRequest
from workers.executors.linux import executor
from workers.executors.spool import FileSpool
from workers.executors.unsandboxed import Unsandboxed
from workers.model.conditions import Conditions, Variation
from workers.model.notes import NoteKind
from workers.model.results import Verdict
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

LEAKS = {
    Variation.PATH: "pwd",
    Variation.TIME: "date +%Y",
    Variation.LOCALE: "date +%z; echo $LANG",
    Variation.ENVIRONMENT: "echo $PATH",
    Variation.USER: "id -u; uname -n; echo $USER",
    Variation.CPUS: "nproc",
    Variation.FILE_DATES: "date -u -r in/a +%Y",
    Variation.ORDER: "ls -U in",
    Variation.INODE: "stat -c %i in/a",
    Variation.PID: "echo $$",
}
FILES = {"flaky.hlsl": EXAMPLES / "texture_array.hlsl", "tonemap.hlsl": EXAMPLES / "tonemap.hlsl"}
FLAKY = command("dxc -T ps_6_6 -Zi -Qembed_debug flaky.hlsl")


def need(variation, context):
    if reason := context.executor.obstacle(variation):
        pytest.skip(reason) if variation is Variation.CPUS else lacking(reason)


def digests(context, build, each):
    with FileSpool() as spool:
        orders = [RunRequest(read_recipe(build, context), conditions) for conditions in each]
        attempts = dict(Runner(context, spool, 60).run_all(orders))
    assert all(attempt.run.digest for attempt in attempts.values())
    return [attempts[n].run.digest for n in range(len(orders))]


def test_a_variation_shows_only_in_the_build_that_leaks_it(tmp_path):
    context = make_context(tmp_path, {"in/a": "", "in/b": ""})
    pinned = Conditions(pinned_clock=True, pinned_files=True)
    possible = [v for v in Variation if v is not Variation.CPUS or not context.executor.obstacle(v)]
    each = [pinned, *(replace(pinned, variations=frozenset([v])) for v in possible)]
    assert list(LEAKS) == list(Variation)
    recipes = [read_recipe(script(LEAKS[variation]), context) for variation in possible]
    with FileSpool() as spool:
        orders = [RunRequest(recipe, conditions) for conditions in each for recipe in recipes]
        attempts = dict(Runner(context, spool, 60).run_all(orders))
    for number, leaked in enumerate(possible):
        plain, *varied = (attempts[n].run.digest for n in range(number, len(orders), len(possible)))
        changed = [v for v, digest in zip(possible, varied, strict=True) if digest != plain]
        assert (bool(plain), changed) == (True, [leaked])


def test_a_steady_shader_stays_so_under_every_variation(tmp_path):
    context = make_context(tmp_path, {"dír é/tön.hlsl": FILES["tonemap.hlsl"]})
    build = command("dxc -T ps_6_0 -Zi -Qembed_debug tön.hlsl", directory="dír é")
    result = audit_one(context, build, vary=tuple(Variation), same_process=True)
    assert result.verdict is Verdict.REPRODUCIBLE


@pytest.mark.parametrize("sandboxed", [True, False])
def test_absolute_paths_and_prefix_maps_move_with_the_sources(tmp_path, sandboxed):
    context = make_context(tmp_path, {"blend.c": EXAMPLES / "blend.c"})
    context = context if sandboxed else replace(context, executor=Unsandboxed())
    line = "clang -c -emit-llvm -g blend.c -o /src/out/a.bc"
    builds = [command(line), command(f"{line} -ffile-prefix-map=/src=.")]
    leaky, mapped = audit_all(context, builds, vary=(Variation.PATH,))
    assert (leaky.verdict, mapped.verdict) == (Verdict.NONDETERMINISTIC, Verdict.REPRODUCIBLE)


def test_what_cannot_be_applied_is_noted(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "libfaketime", lambda: None)
    context = make_context(tmp_path, backend=Unsandboxed)
    vary = Variation.TIME, Variation.USER
    result = audit_one(context, script("true"), vary=vary, same_process=True)
    assert {(note.kind, note.subject, note.reason) for note in result.note_facts} >= {
        (NoteKind.VARIATION_NOT_APPLIED, "time", "libfaketime is not installed"),
        (NoteKind.VARIATION_NOT_APPLIED, "user", "it needs a sandbox"),
        (NoteKind.SAME_PROCESS_NOT_APPLIED, "sh", ""),
    }
    assert {"other time", "other user"}.isdisjoint(result.runs[1].conditions)


def test_a_pinned_clock_stands_still_and_leaves_file_times_alone(tmp_path):
    context = make_context(tmp_path, {"a.c": "__DATE__ __TIME__ __TIMESTAMP__\n"})
    need(Variation.TIME, context)
    with FileSpool() as spool:
        recipe = read_recipe(command("clang -E -P a.c"), context)
        attempt = Runner(context, spool, 60).run(recipe, Conditions(pinned_clock=True))
        text = attempt.files["object"].read()
    assert text.strip() == b'"Jan  1 2020" "00:00:00" "Sat Jan  1 00:00:00 2000"'


def test_same_process_compiles_twice_in_every_second_run(tmp_path):
    source = "#warning compiled\nfloat4 main() : SV_Target { return 1; }\n"
    context = make_context(tmp_path, {"a.hlsl": source})
    result = audit_one(context, command("dxc -T ps_6_0 a.hlsl"), same_process=True)
    assert [run.log.count("warning: compiled") for run in result.runs] == [1, 2]
    assert (result.verdict, result.note_facts) == (Verdict.REPRODUCIBLE, [])


def test_a_seed_gives_its_output_again_wherever_the_files_are(tmp_path):
    context = make_context(tmp_path, FILES)
    if not context.executor.seeds_repeat():
        lacking("a sandbox that can turn ASLR off")
    (folder := tmp_path / "a folder with a much longer name").mkdir()
    toolchains = {"dxc": from_path("dxc", shutil.copy(dxc_library(), folder))}
    elsewhere = make_context(folder, FILES, toolchains=toolchains)
    seeds = [Conditions(seed=seed) for seed in range(5)]
    first = digests(context, FLAKY, seeds)
    assert len(set(first)) > 1
    assert digests(elsewhere, FLAKY, seeds) == first


def test_forked_compiles_in_one_sandbox_do_not_share_their_luck(tmp_path):
    assert len(set(digests(make_context(tmp_path, FILES), FLAKY, [Conditions()] * 20))) > 3


def test_stderr_is_streamed_past_the_limit_of_the_log(tmp_path):
    context = make_context(tmp_path)
    sizes = []
    with FileSpool() as spool:
        attempt = Runner(context, spool, 60).run(
            read_recipe(script("head -c 5000000 /dev/zero >&2"), context),
            Conditions(),
            on_stderr=lambda data: sizes.append(len(data)),
        )
    assert (sum(sizes), attempt.run.log) == (5_000_000, "")
    assert max(sizes) <= 1 << 16
