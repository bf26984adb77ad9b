"""Builds that must not pass, and ordinary builds that must."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from app.reports.note_text import of_build
from tests.support.audits import (
    audit_all,
    audit_one,
    command,
    make_context,
    script,
    with_backends,
    with_every_backend,
)
from tests.support.projects import HEAP_OFFSET
from tests.support.tools import lacking, newest, tool
from workers.audit import auditor
from workers.audit.parser import Parser
from workers.errors import ToolchainError
from workers.executors.unsandboxed import Unsandboxed
from workers.model.conditions import Variation
from workers.model.evidence import Assignment
from workers.model.request import AuditOptions
from workers.model.results import Verdict
from workers.toolchains.identity import path_digest
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

RANDOM = "head -c 9 /dev/urandom"
PIXEL = "float4 main() : SV_Target { return 1; }\n"


def outputs_that_differ(result):
    return {finding.output for finding in result.comparison.findings}


@with_every_backend
def test_every_file_that_a_run_writes_is_compared(tmp_path, backend):
    context = make_context(tmp_path, {"kept": "x", "edited": "x"}, backend)
    beside, deep, link, edited, steady = audit_all(
        context,
        [
            script(f"{RANDOM} > out.su"),
            script(f"mkdir -p a/b; {RANDOM} > a/b/object"),
            script("ln -s $RANDOM$RANDOM$RANDOM link"),
            script(f"rm edited; {RANDOM} > edited"),
            script(f"cat kept > copy; {RANDOM} > gone; rm gone"),
        ],
    )
    differing = [*map(outputs_that_differ, (beside, deep, link, edited))]
    assert differing == [{"out.su"}, {"a/b/object"}, {"link"}, {"edited"}]
    assert steady.verdict is Verdict.REPRODUCIBLE
    assert [(o.role, o.path) for o in steady.runs[0].outputs] == [
        ("object", "out"),
        ("other", "copy"),
    ]


def test_a_file_is_compared_for_each_step_that_wrote_it(tmp_path):
    steps = [script(text).steps[0] for text in (f"{RANDOM} > side; echo a > once", "echo > side")]
    result = audit_one(make_context(tmp_path), script(":").model_copy(update={"steps": steps}))
    labels = [output.label for output in result.runs[0].outputs]
    assert labels == ["1:object", "1:once", "1:side", "2:object", "2:side"]
    assert outputs_that_differ(result) == {"1:side"}


def test_the_side_outputs_of_clang_are_compared_and_its_measurements_are_not(tmp_path):
    context = make_context(tmp_path, {"a.c": "int f(int x) { int unused; return x; }\n"})
    flags = (
        "-g -gsplit-dwarf -fstack-usage -ftime-trace -MD -MF a.d --serialize-diagnostics d/a.dia"
    )
    result = audit_one(context, command(f"clang -c a.c -o out/a.o {flags}"))
    assert result.verdict is Verdict.REPRODUCIBLE
    written = {output.path for output in result.runs[0].outputs}
    assert written == {"out/a.o", "out/a.dwo", "out/a.su", "d/a.dia"}
    assert result.not_compared == ["out/a.json"]
    assert "were dropped: -MD, -MF" in of_build(result)[0]
    assert "measures itself" in of_build(result)[1]


def test_what_the_user_leaves_out_is_named_but_something_must_be_compared(tmp_path):
    builds = [script(f"mkdir x; {RANDOM} | tee /tmp/t > x/a.log"), script(":", output="b.log")]
    partly, wholly = audit_all(make_context(tmp_path), builds, ignore_outputs=["*.log"])
    assert (partly.verdict, partly.not_compared) == (Verdict.REPRODUCIBLE, ["/tmp/t", "x/a.log"])
    assert "`*.log`" in of_build(partly)[1]
    assert (wholly.verdict, wholly.message) == (Verdict.FAILED, "It left no output to compare.")


def test_a_build_that_reads_the_clock_never_passes(tmp_path):
    builds = [script("date +%s", output=f"out{n}") for n in range(40)]
    results = audit_all(make_context(tmp_path, parallel=4), builds)
    assert {result.verdict for result in results} == {Verdict.NONDETERMINISTIC}


def test_varying_time_varies_the_dates_of_files_unless_the_build_pins_them(tmp_path):
    context = make_context(tmp_path, {"a.c": "__TIMESTAMP__\n"})
    if reason := context.executor.obstacle(Variation.TIME):
        lacking(reason)
    line = "clang-16 -E -P a.c"
    builds = [command(line), command(line, env={"SOURCE_DATE_EPOCH": "1700000000"})]
    free, pinned = audit_all(context, builds, vary=[Variation.TIME])
    assert (free.verdict, pinned.verdict) == (Verdict.NONDETERMINISTIC, Verdict.REPRODUCIBLE)


@pytest.mark.parametrize(
    "failure",
    [
        "echo 'what(): std::bad_alloc' >&2; kill -ABRT $$",
        "echo 'No space left on device' >&2; exit 1",
        "echo 'Cannot fork' >&2; exit 1",
    ],
)
def test_a_compiler_that_sometimes_dies_is_not_excused_by_its_log(tmp_path, failure):
    build = script(f'[ -z "$GLIBC_TUNABLES" ] || {{ {failure}; }}')
    result = audit_one(make_context(tmp_path), build)
    assert result.verdict is Verdict.NONDETERMINISTIC
    assert [run.status for run in result.runs] == ["ok", "failed"]


def test_a_run_that_is_always_killed_is_trouble_and_no_pass(tmp_path):
    build = script('[ -z "$GLIBC_TUNABLES" ] || kill -KILL $$')
    assert audit_one(make_context(tmp_path), build).verdict is Verdict.ERROR


def test_variables_reach_one_build_alone_and_are_part_of_its_identity(tmp_path):
    text = 'echo "$FLAVOUR $GLIBC_TUNABLES" >&2'
    given = {"FLAVOUR": "mint", "GLIBC_TUNABLES": "own"}
    flavoured, plain = audit_all(make_context(tmp_path), [script(text, env=given), script(text)])
    assert (flavoured.runs[0].log, plain.runs[0].log) == ("mint own\n", " \n")
    assert flavoured.runs[1].log.startswith("mint own:glibc.malloc")
    assert (flavoured.env, flavoured.inputs != plain.inputs) == (given, True)


@with_backends()
@pytest.mark.parametrize("root", ["/home/ci/my game, 2", "/tmp/x"])
def test_builds_see_the_root_where_the_job_asks(tmp_path, backend, root):
    context = make_context(tmp_path, {"a": "text"}, backend)
    build = script("pwd >&2; echo $INC >&2; cat a >&2", env={"INC": "/src/inc:/srcs"})
    first, again = audit_all(context, [build, build], root_at=root)
    assert first.verdict is Verdict.REPRODUCIBLE
    assert first.runs[0].log == again.runs[0].log == f"{root}\n{root}/inc:/srcs\ntext"


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        ("/usr/include", "clang needs /usr/include"),
        ("/opt", "the sandbox needs /opt"),
        ("/tmp", "needs /tmp"),
    ],
)
def test_a_root_that_would_cover_what_builds_need_is_refused(tmp_path, root, reason):
    context = make_context(tmp_path, {"a.c": ""})
    result = audit_one(context, command("clang -c a.c"), root_at=root)
    assert result.verdict is Verdict.ERROR
    assert reason in result.message


def test_a_root_is_not_ignored_where_there_is_no_sandbox(tmp_path):
    result = audit_one(make_context(tmp_path, backend=Unsandboxed), script(":"), root_at="/b")
    assert (result.verdict, "without a sandbox" in result.message) == (Verdict.ERROR, True)


def test_installed_headers_and_ignore_lists_are_shown(tmp_path):
    tool("clang-16")
    folder = "/usr/share/common-licenses"
    files = {"a.c": "int a;", "b.c": '#if !__has_include("GPL-3")\n#error\n#endif\n'}
    context = make_context(tmp_path, files)
    cfi, shown, hidden = audit_all(
        context,
        [
            command("clang-16 -c -flto -fvisibility=hidden -fsanitize=cfi a.c"),
            command(f"clang-16 -c -I{folder} b.c"),
            command("clang-16 -c b.c"),
        ],
    )
    verdicts = [result.verdict for result in (cfi, shown, hidden)]
    assert verdicts == [Verdict.REPRODUCIBLE, Verdict.REPRODUCIBLE, Verdict.FAILED]


def test_clang_is_read_as_the_compiler_that_it_acts_as(tmp_path):
    files = {"k.hlsl": "[numthreads(1, 1, 1)] void main() {}", "a.c": "int a;"}
    context = make_context(tmp_path, files)
    clang = newest("clang").rpartition("/")[2]
    builds = [
        command(f"{clang} --driver-mode=dxc -hlsl-no-stdinc /T cs_6_0 -spirv k.hlsl /Fo k.spv"),
        command(f"{clang} --driver-mode=cl /c /O2 /Brepro /DX=1 a.c /Foout/a.obj"),
    ]
    as_dxc, as_cl = audit_all(context, builds)
    assert "-o" not in as_dxc.commands[0]
    assert as_dxc.verdict is Verdict.REPRODUCIBLE, as_dxc.message
    assert [output.path for output in as_cl.runs[0].outputs] == ["out/a.obj"]


def test_the_library_takes_what_the_dxc_executable_takes(tmp_path):
    context = make_context(tmp_path, {"a.hlsl": f'#define RS "CBV(b0)"\n{PIXEL}'})
    results = audit_all(
        context,
        [
            command("dxc a.hlsl -T ps_6_0 -select-validator internal"),
            command("dxc a.hlsl -T rootsig_1_1 -E RS -Fh rs.h"),
            command("dxc a.hlsl -T ps_6_0 -Fo a.dxil -Frs a.rs"),
        ],
    )
    assert [result.verdict for result in results] == [Verdict.REPRODUCIBLE] * 3
    assert "no `root-signature` output" in of_build(results[2])[0]


def wrapper_around(tmp_path, text):
    """A wrapper in one folder, and the script in another that it runs by a relative path."""
    for name, body in {"wrap/cc": '"$(dirname "$0")/../real/cc" "$@"', "real/cc": text}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    return from_path("cc", tmp_path / "wrap/cc")


def test_a_wrapper_can_run_what_it_wraps_and_its_digest_covers_that(tmp_path):
    first = wrapper_around(tmp_path, 'echo one > "$2"')
    context = make_context(tmp_path, toolchains={"cc": first})
    assert audit_one(context, command("cc -o out")).verdict is Verdict.REPRODUCIBLE
    assert wrapper_around(tmp_path, 'echo two > "$2"').identity() != first.identity()


def test_runs_made_while_a_compiler_was_replaced_prove_nothing(tmp_path):
    context = make_context(tmp_path, toolchains={"cc": wrapper_around(tmp_path, 'echo > "$2"')})
    with pytest.raises(ToolchainError, match="cc was replaced"):
        auditor.audit(
            [Assignment(build=command("cc -o out"))],
            context,
            AuditOptions(),
            lambda _: wrapper_around(tmp_path, 'echo two > "$2"'),
        )


def test_any_compiler_finds_the_helpers_that_are_installed_with_it(tmp_path):
    for folder in ("bin", "libexec"):
        (tmp_path / "sdk" / folder).mkdir(parents=True)
    shutil.copy(tool("env"), tmp_path / "sdk/bin/driver")
    (helper := tmp_path / "sdk/libexec/helper").write_text('#!/bin/sh\necho a > "$2"')
    helper.chmod(0o755)
    toolchain = from_path("driver", tmp_path / "sdk/bin/driver")
    context = make_context(tmp_path, toolchains={"driver": toolchain})
    assert audit_one(context, command(f"driver {helper} -o out")).verdict is Verdict.REPRODUCIBLE
    helper.write_text("#!/bin/sh\n")
    assert replace(toolchain).identity() != toolchain.identity()


def test_a_third_run_that_differs_in_code_in_another_way_is_not_hidden(tmp_path):
    context, made = make_context(tmp_path, backend=Unsandboxed), tmp_path / "made"
    made.mkdir()
    for number, text in enumerate(["int f() { return 1; }", "int f() { return 2; }", "int v;"]):
        source = "int f() { return 1; }" * (number == 2) + text
        clang = [tool("clang"), "-c", "-emit-llvm", "-xc", "-", "-o", made / str(number)]
        subprocess.run(clang, input=source, text=True, check=True)
    build = script(f"n=$(ls {made} | head -1); cat {made}/$n; rm {made}/$n")
    result = audit_one(context, build, runs=3)
    [other] = result.other_problems
    assert other.startswith("n1-code-") and other != result.problem
    assert [difference.problem for difference in result.differences] == [result.problem, other]


def test_options_that_a_library_ignores_are_named(tmp_path):
    context = make_context(tmp_path, {"a.hlsl": PIXEL})
    result = audit_one(context, command("dxc a.hlsl -T ps_6_0 -Fc a.txt /Ni -Lx"))
    assert of_build(result) == ["Options on which only the executable acts were dropped: -Lx, -Ni."]


def test_a_list_of_files_that_were_not_compared_says_when_it_is_cut(tmp_path):
    result = audit_one(make_context(tmp_path), script("touch {0..100}.log"), ignore_outputs=["*g"])
    assert (len(result.not_compared), "Only the first 100" in of_build(result)[-1]) == (100, True)


def test_a_module_that_cannot_be_read_is_not_taken_for_linted(tmp_path):
    result = audit_one(make_context(tmp_path), script(r"printf 'BC\xc0\xde\xff'"), lint=True)
    assert [(n.kind, n.subject) for n in result.note_facts] == [("not-linted", result.name)]


def test_a_shader_that_ships_as_a_header_is_linted(tmp_path, monkeypatch):
    linted = []
    monkeypatch.setattr(Parser, "lint_facts", lambda _, file, name: linted.append(file.read()))
    context = make_context(tmp_path, {"a.hlsl": PIXEL})
    audit_one(context, command("dxc a.hlsl -T ps_6_0 -Fh a.h"), lint=True)
    assert [b"g_main[]" in header for header in linted] == [True]


def test_a_link_to_a_folder_of_headers_is_part_of_a_digest(tmp_path):
    digests = set()
    for release in ("v1", "v2"):
        (tmp_path / release).mkdir()
    for release in ("v1", "v2"):
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(release)
        digests.add(path_digest(tmp_path))
    assert len(digests) == 2


def test_second_runs_move_the_heap_by_less_than_a_page_which_aslr_never_does(tmp_path):
    context = make_context(tmp_path, {"offset.c": HEAP_OFFSET})
    subprocess.run([tool("gcc"), "-w", "offset.c", "-o", "offset"], cwd=context.sources, check=True)
    digests = [run.digest for run in audit_one(context, script("./offset"), runs=12).runs]
    assert (len(digests), len({*digests[::2]})) == (12, 1)
    assert len({*digests[1::2]}) > 2
