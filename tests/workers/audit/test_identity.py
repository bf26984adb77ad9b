"""A build's identity takes all that it read, in whatever way, and nothing else."""

import os

import pytest

from tests.support.audits import (
    SHELL,
    audit_all,
    audit_one,
    command,
    make_context,
    script,
    with_every_backend,
)
from tests.support.projects import TEXTURE_ARRAY
from workers.audit.identity import SystemReads
from workers.executors.linux import executor as linux
from workers.executors.unsandboxed import Unsandboxed
from workers.model.conditions import Variation
from workers.model.notes import NoteKind
from workers.model.reads import WHOLE_TREE
from workers.model.results import Verdict
from workers.sources.index import SourceIndex
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

FILES = {"a": "1", "b": "1", "inc/c": "3", "way/d": "4", "ünï code.h": "5"}
GONE = None
READS = {
    "read -r x < a; echo $x": {"a": "2"},
    "read -r x < 'ünï code.h'; echo $x": {"ünï code.h": "2"},
    "[ -e inc/new ]; echo $?": {"inc/new": ""},
    "[ -r inc/c ]; echo $?": {"inc/c": GONE},
    "[ -s a ]; echo $?": {"a": ""},
    "readlink -e inc/c; echo $?": {"inc/c": GONE},
    "echo inc/*": {"inc/e": ""},
    "cd way; echo $?": {"way/d": GONE},
    "cd inc; cat c": {"inc/c": "2"},
    "cat way/../a": {"way/d": GONE},
    "cat $PWD/../src/a": {"a": "2"},
    "./tool 2>&-; echo $?": {"tool": ""},
    "echo > way/made; echo $?": {"way/d": GONE},
    "mkdir lock && rmdir lock; echo $?": {"lock": ""},
    "rm -f inc/new; echo $?": {"inc/new/file": ""},
    "f=$(mktemp -p inc); rm $f; echo $?": {"inc": ""} | {"inc/c": GONE},
    '[ -n "$GLIBC_TUNABLES" ] && cat b || cat a': {"b": "2"},
}


def changed(index, changes):
    files = {**index.files, **changes}
    return SourceIndex({path: text for path, text in files.items() if text is not GONE})


@with_every_backend
def test_every_way_of_reading_counts_and_an_unread_file_does_not(tmp_path, backend):
    context = make_context(tmp_path, FILES | {"far/away": ""}, backend)
    index = SourceIndex.of_folder(context.sources)
    results = audit_all(context, [script(text) for text in READS])
    for result, changes in zip(results, READS.values(), strict=True):
        reads = result.reads
        assert (result.verdict, reads.complete) == (Verdict.REPRODUCIBLE, True), result.name
        assert changed(index, changes).found_by(reads.sources) != reads.found, result.name
        unread = changed(index, {"far/away": "edited", "far/new": ""})
        assert unread.found_by(reads.sources) == reads.found, result.name


@with_every_backend
def test_compilers_have_one_identity_in_two_trees_whatever_they_name_temporaries(tmp_path, backend):
    files = {
        "x.c": '#include "k.h"\nint x = K;',
        "x.hlsl": '#include "k.h"\nfloat4 main() : SV_Target { return K; }',
        "late/k.h": "#define K 1",
        "early/other.h": "",
        "flags.rsp": "-Iearly -Ilate",
    }
    builds = [command("clang @flags.rsp -c x.c"), command("dxc @flags.rsp -T ps_6_0 x.hlsl")]
    first, second = (
        audit_all(make_context(tmp_path / name, files | {name: ""}, backend), builds)
        for name in ("one", "two")
    )
    assert [result.inputs for result in first] == [result.inputs for result in second]
    for result in first:
        assert {"open:early/k.h", "open:late/k.h", "open:flags.rsp"} <= {*result.reads.sources}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("cat /proc/self/cwd/a", "detour"),
        ("cat /opt/shaderaudit/sources/a", "detour"),
        ("cat $'\\xff' 2>&-; echo", "not UTF-8"),
    ],
)
def test_reads_that_cannot_be_followed_take_the_whole_tree_and_say_so(tmp_path, text, why):
    result = audit_one(make_context(tmp_path, FILES), script(text))
    assert (result.verdict, result.reads.sources) == (Verdict.REPRODUCIBLE, [WHOLE_TREE])
    [note] = result.note_facts
    assert (note.kind, why in note.reason) == (NoteKind.NOT_WATCHED, True)
    assert not result.reads.complete


def test_an_executor_that_cannot_watch_gives_the_whole_tree(tmp_path, monkeypatch):
    run = linux._AgentSandbox.run
    monkeypatch.setattr(
        linux._AgentSandbox,
        "run",
        lambda s, request, *rest: run(s, request._replace(watch=False), *rest),
    )
    results = [
        audit_one(make_context(tmp_path / n, {"x.c": "int x;", n: ""}), command("clang -c x.c"))
        for n in "ab"
    ]
    assert results[0].inputs != results[1].inputs
    assert not results[0].reads.complete


def test_without_a_sandbox_a_compiler_that_was_not_watched_is_never_reused(tmp_path):
    context = make_context(tmp_path, {"x.c": "int x;"}, Unsandboxed)
    result = audit_one(context, command("clang -c /proc/self/cwd/x.c -o x.o"))
    assert not result.reads.complete


def test_an_old_output_beside_the_sources_is_no_input(tmp_path):
    trees = {"fresh": {}, "built": {"out/x.o": "stale"}}
    contexts = (make_context(tmp_path / n, {"x.c": "int x;"} | old) for n, old in trees.items())
    assert len({audit_one(c, command("clang -c x.c -o out/x.o")).inputs for c in contexts}) == 1


def test_the_cpu_counts_only_for_a_build_that_asks_for_it(tmp_path, monkeypatch):
    context = make_context(tmp_path, {"x.c": "int x;"})
    builds = [command("clang -c x.c"), command("clang -march=native -c x.c")]
    here = audit_all(context, builds)
    monkeypatch.setattr("workers.audit.identity.processor", lambda: ["another"])
    there = audit_all(context, builds)
    assert [a.inputs == b.inputs for a, b in zip(here, there, strict=True)] == [True, False]


def test_the_date_of_a_file_that_was_only_asked_about_counts(tmp_path):
    (module := tmp_path / "module.py").touch()
    before = SystemReads([]).found_by([f"stat:{module}"])
    os.utime(module, (1, 1))
    assert SystemReads([]).found_by([f"stat:{module}"]) != before


def test_a_file_of_the_machine_that_no_toolchain_covers_counts(tmp_path):
    context, outside = make_context(tmp_path, backend=Unsandboxed), tmp_path / "installed"
    identities = []
    for text in ("one", "one", "two"):
        outside.write_text(text)
        identities.append(audit_one(context, script(f"cat {outside}")).inputs)
    assert identities[0] == identities[1] != identities[2]


def test_a_script_in_a_sandbox_is_known_by_the_programs_that_it_starts(tmp_path):
    result = audit_one(make_context(tmp_path), script("/usr/bin/zcat --version"))
    assert {"open:/usr/bin/zcat", "open:/bin/sh"} <= {*result.reads.system}


def watched_conditions(monkeypatch):
    seen, run = [], linux._AgentSandbox.run

    def noting(self, request, *rest):
        seen.extend([request.conditions.other_allocator] * request.watch)
        return run(self, request, *rest)

    monkeypatch.setattr(linux._AgentSandbox, "run", noting)
    return seen


@pytest.mark.parametrize(
    ("flags", "options", "watched"),
    [
        ("", {}, [False]),
        ("", {"vary": (Variation.LOCALE,)}, [False, True]),
        ("-Zi -Qembed_debug", {"up_to": 12}, [False, True]),
    ],
)
def test_one_watched_run_is_enough_only_if_nothing_else_differs(
    tmp_path, monkeypatch, flags, options, watched
):
    seen, context = watched_conditions(monkeypatch), make_context(tmp_path, {"t": TEXTURE_ARRAY})
    audit_one(context, command(f"dxc -T ps_6_6 {flags} t -Fo t.dxil"), **options)
    assert seen == watched


def test_a_watched_program_that_cannot_start_is_trouble_and_no_failed_compile(tmp_path):
    (program := tmp_path / "run-script").write_bytes(SHELL.read_bytes())
    program.chmod(0o755)
    toolchain = from_path("sh", program)
    toolchain.identity()
    object.__setattr__(toolchain, "check_unchanged", lambda: None)
    os.unlink(program)  # noqa: PTH108
    context = make_context(tmp_path, backend=Unsandboxed, toolchains={"sh": toolchain})
    result = audit_one(context, script("echo"))
    assert result.verdict is Verdict.ERROR
    assert "No such file" in result.message
