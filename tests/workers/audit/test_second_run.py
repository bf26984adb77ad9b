"""By default the second run is another machine, tomorrow."""

import subprocess

import pytest

from tests.support.audits import (
    audit_all,
    audit_one,
    command,
    make_context,
    script,
    with_backends,
)
from tests.support.tools import tool
from workers.executors.linux import executor
from workers.model.conditions import Variation
from workers.model.notes import NoteKind
from workers.model.request import Build
from workers.model.results import Verdict
from workers.toolchains.registry import from_path

pytestmark = pytest.mark.slow

FILES = {
    "date.c": "const char *made = __DATE__;\n",
    "stamp.c": '#include "in/stamp.h"\n',
    "in/stamp.h": "const char *changed = __TIMESTAMP__;\n",
    "in/lane.h": "static inline int lane(int x) { return x & 31; }\n",
    "user.c": "int four(void) { return lane(4); }\n",
}
LEAKS = ["date +%Y", "echo $$", "ls -U in", "whoami", "uname -n", "stat -c %Y in/lane.h"]


def notes(result, kind):
    return [note.subject for note in result.note_facts if note.kind is kind]


@with_backends()
def test_whatever_another_machine_would_change_is_caught(tmp_path, backend):
    context = make_context(tmp_path, FILES, backend)
    leaks = [*LEAKS, "stat -c %i in/lane.h", "touch new; stat -c %i new"]
    steady = script("pwd; umask; ls in; cat in/*; date +%z; echo $PATH $LANG; nproc")
    *leaky, result = audit_all(context, [*map(script, leaks), steady])
    assert result.verdict is Verdict.REPRODUCIBLE
    # A container engine may forbid what turns listings round, and the report then says so.
    missed = {"ls -U in"} if notes(result, NoteKind.VARIATION_NOT_APPLIED) == ["order"] else set()
    assert {r.name for r in leaky if len(r.variants) != 2} == missed
    assert not missed or backend.__name__ == "Podman"


def test_dates_in_sources_and_between_steps_are_caught(tmp_path):
    packed = Build(
        name="packed", steps=(("sh", "echo x > a", "-o", "a"), ("sh", "gzip -k a", "-o", "a.gz"))
    )
    builds = [command("clang -c date.c"), command("clang -c stamp.c"), packed]
    results = audit_all(make_context(tmp_path, FILES), builds)
    assert [len(result.variants) for result in results] == [2, 2, 2]


def test_pythons_cache_holds_a_date_and_counts_only_if_it_is_what_the_build_makes(tmp_path):
    context = make_context(tmp_path, {"gen.py": "import helper\n", "helper.py": "print(1)\n"})
    lines = ["python3 gen.py", "python3 -m compileall -q helper.py"]
    imports, compiles = audit_all(context, map(script, lines))
    assert (imports.verdict, len(imports.not_compared)) == (Verdict.REPRODUCIBLE, 1)
    assert compiles.verdict is Verdict.NONDETERMINISTIC


def test_without_libfaketime_the_local_date_still_moves(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "libfaketime", lambda: None)
    result = audit_one(make_context(tmp_path, FILES), command("clang -c date.c"))
    assert result.verdict is Verdict.NONDETERMINISTIC
    assert notes(result, NoteKind.VARIATION_NOT_APPLIED) == ["time"]
    assert "other time" not in result.runs[1].conditions


def test_a_compiler_that_hangs_under_libfaketime_runs_without_it(tmp_path):
    context = make_context(tmp_path, {"a.rs": "pub fn four() -> i32 { 4 }\n"})
    result = audit_one(context, command("rustc --crate-type lib a.rs"), timeout=30)
    assert result.verdict is Verdict.REPRODUCIBLE
    assert notes(result, NoteKind.RUNS_STOPPED) == []


def test_a_static_program_is_not_said_to_have_had_another_clock(tmp_path):
    source = (
        "#include <stdio.h>\n#include <time.h>\nint main(void) { time_t now = time(0);"
        'return fprintf(fopen("out", "w"), "%d", localtime(&now)->tm_yday) < 0; }'
    )
    build = [tool("gcc"), "-static", "-x", "c", "-", "-o", tmp_path / "today"]
    subprocess.run(build, input=source, text=True, check=True)
    context = make_context(tmp_path, toolchains={"today": from_path("today", tmp_path / "today")})
    result = audit_one(context, command("today"))
    assert len(result.variants) == 2
    assert notes(result, NoteKind.VARIATION_NOT_APPLIED) == ["time"]


def test_a_precompiled_header_may_differ_in_dates_if_all_that_uses_it_agrees(tmp_path):
    context = make_context(tmp_path, FILES)
    use = "clang -include-pch a.pch -c user.c"
    alone = command("clang -x c-header in/lane.h -o a.pch")
    used = command("clang -x c-header in/lane.h -o a.pch", use)
    leaks = command("clang -x c-header -include in/stamp.h in/lane.h -o a.pch", use)
    results = audit_all(context, [alone, used, leaks], runs=4)
    assert [len(result.variants) for result in results] == [1, 1, 2]
    assert [notes(r, NoteKind.HEADER_DATE_IGNORED) for r in results] == [["a.pch"], ["a.pch"], []]
    asked = audit_all(context, [alone, used], vary=[Variation.TIME])
    assert [result.verdict for result in asked] == [Verdict.NONDETERMINISTIC, Verdict.REPRODUCIBLE]
