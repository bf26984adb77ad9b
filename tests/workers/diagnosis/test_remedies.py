"""Each remedy that is a flag or a variable is applied, and the fault must then be gone."""

from typing import NamedTuple

import pytest

from bitcode.comparison import Comparison, Impact
from tests.support.audits import audit_all, make_context
from workers.diagnosis.remedies import remedies
from workers.model.conditions import Factor, Variation
from workers.model.request import Build
from workers.model.results import Verdict

FILES = {
    "a.c": "int scale(int x) { return x * 7; }\n",
    "date.c": "const char *made = __DATE__;\n",
    "in/a.h": "int a;\n",
    "in/b.h": "int b;\n",
    "sets.py": "print(*{str(n) for n in range(40)})\n",
    "lists.py": "import os\nprint(*os.listdir('in'))\n",
    "sorted.py": "import os\nprint(*sorted(os.listdir('in')))\n",
}
COFF = "clang-22 --target=x86_64-pc-windows-msvc -c a.c -o a.obj"
STEADY_COFF = f"{COFF} -mno-incremental-linker-compatible"
DLL = "lld-link-22 /dll /noentry /out:a.dll a.obj"
LINK = "gcc -shared -nostdlib a.c -o a.so"
DATE, OWNER, ORDER = "--mtime=@0", "--owner=0 --group=0 --numeric-owner", "--sort=name"


class Case(NamedTuple):
    factor: Factor
    faulty: str
    advice: str
    cured: str = ""
    """If it is empty, the advice is added to the faulty command."""
    before: str = "true"


CASES = [
    Case(Factor.TIME, COFF, "-mno-incremental-linker-compatible"),
    Case(Factor.TIME, "clang-cl-22 /c a.c", "/Brepro"),
    Case(Factor.TIME, DLL, "/Brepro", before=STEADY_COFF),
    Case(Factor.TIME, "clang-19 -x c-header in/a.h -o a.pch", "-Xclang -fno-pch-timestamp"),
    Case(
        Factor.TIME,
        "clang-19 -c date.c",
        "SOURCE_DATE_EPOCH",
        "SOURCE_DATE_EPOCH=1 clang-19 -c date.c",
    ),
    Case(Factor.TIME, "gzip -k a.c", "gzip -n", "gzip -n -k a.c"),
    Case(Factor.TIME, f"tar cf a.tar {OWNER} {ORDER} in", DATE),
    Case(Factor.USER, f"tar cf a.tar {DATE} {ORDER} in", OWNER),
    Case(
        Factor.ORDER,
        f"tar cf a.tar {DATE} {OWNER} in",
        ORDER,
        f"tar cf a.tar {DATE} {OWNER} {ORDER} in",
    ),
    Case(Factor.TIME, "ar rcU a.a a.c", "ar rcsD", "ar rcsD a.a a.c"),
    Case(Factor.TIME, "date > a", "-d @$SOURCE_DATE_EPOCH", "date -u -d @1 > a"),
    Case(Factor.ORDER, "find in > a", "| LC_ALL=C sort", "find in | LC_ALL=C sort > a"),
    Case(Factor.ORDER, "python3 lists.py > a", "sorted()", "python3 sorted.py > a"),
    Case(
        Factor.RANDOM,
        "python3 sets.py > a",
        "PYTHONHASHSEED=0",
        "PYTHONHASHSEED=0 python3 sets.py > a",
    ),
    Case(
        Factor.RANDOM,
        "perl -e '%h = (1..80); print %h' > a",
        "PERL_HASH_SEED=0",
        "PERL_HASH_SEED=0 perl -e '%h = (1..80); print %h' > a",
    ),
    Case(Factor.RANDOM, "gcc -flto -c a.c", "-frandom-seed=NAME"),
    Case(Factor.TIME, "gcc --coverage -c a.c", "-frandom-seed=NAME"),
    Case(
        Factor.RANDOM,
        f"{LINK} -Wl,--build-id=uuid",
        "--build-id=sha1",
        f"{LINK} -Wl,--build-id=sha1",
    ),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Audits all at once, so that they share their sandboxes and one wait for the clock."""
    context = make_context(tmp_path_factory.mktemp("remedies"), FILES, parallel=2)
    scripts = [
        f"{case.before}; {line}"
        for case in CASES
        for line in (case.faulty, case.cured or f"{case.faulty} {case.advice}")
    ]
    builds = [Build(name=script, steps=(("sh", script),)) for script in scripts]
    found = audit_all(context, builds, vary=[Variation.TIME])
    return dict(zip(CASES, zip(found[::2], found[1::2], strict=True), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.faulty.split()[0]} {case.advice}")
def test_a_remedy_is_the_only_one_given_and_cures(results, case):
    faulty, cured = results[case]
    assert faulty.verdict is Verdict.NONDETERMINISTIC, faulty.message
    [remedy] = remedies([case.factor], [case.faulty.split()], faulty.comparison)
    assert case.advice in remedy
    assert cured.verdict is Verdict.REPRODUCIBLE, cured.message
    if not case.cured:
        again = remedies([case.factor], [f"{case.faulty} {case.advice}".split()], faulty.comparison)
        assert remedy not in again


def advice(factor, line, **more):
    nothing = Comparison(False, Impact.UNKNOWN)
    [remedy] = remedies([factor], [line.split()], nothing, **more)
    return remedy


def test_relative_paths_are_advised_only_where_a_path_is_absolute():
    assert "relative" in advice(Factor.PATH, "dxc -Zi /src/a.hlsl")
    assert "relative" not in advice(Factor.PATH, "dxc -Zi a.hlsl")


def test_a_command_whose_own_words_vary_is_not_told_to_change_its_compiler():
    assert "$(shell date)" in advice(Factor.TIME, "clang -DNOW=1 -c a.c", words_vary=True)
    assert "$(sort" in advice(Factor.ORDER, "clang b.o a.o", words_vary=True)


@pytest.mark.parametrize("factor", Factor)
def test_every_factor_has_a_remedy_for_any_program(factor):
    assert "compiler" not in advice(factor, "cook assets")
