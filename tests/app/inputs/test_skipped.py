from pathlib import Path

import pytest

from app.inputs.catalog import Catalog, CatalogEntry
from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError
from app.model.scope import MAX_SKIPPED
from workers.compilers.families import FAMILIES

COMPILE = "clang -c a.c"
SHADER = "dxc -T ps_6_0 a.hlsl"


def catalog(*entries):
    return Catalog(lambda: entries)


@pytest.mark.parametrize(
    "line",
    [
        "cc -c b.c",
        "clang-cl /c B.CPP",
        "tools/wrap.sh dxc -T ps_6_0 b.hlsl",
        "python3 compile.py b.hlsl",
        "$CC -c b.c",
        "Fxc /T ps_5_0 b.fx",
        "gcc @args.rsp",
        "do dxc -T ps_6_0 $f",
        "for %%f in (*.hlsl) do dxc.exe %%f",
        "12:00:01 dxc -T ps_6_0 b.hlsl",
        "clang -x c -c - -o b.o",
        "set FOO=1;dxc -T ps_6_0 b.hlsl",
        "export CMD=dxc b.hlsl -T ps_6_0",
        "cd x dxc -T ps_6_0 b.hlsl",
        "mkdir --mode=700;dxc -T ps_6_0 b.hlsl",
        "cmake -DTOOL=dxc -DIN=b.hlsl -P compile.cmake",
        "cmake -E new_wrapper dxc -T ps_6_0 b.hlsl",
    ],
)
def test_a_command_that_may_be_a_compile_is_listed(load, line):
    job = load({"commands.txt": f"{line}\n{COMPILE}", "args.rsp": "-c b.c"})
    [skipped] = job.options.skipped
    assert skipped.command.replace("'", "") == line


@pytest.mark.parametrize(
    "line",
    [
        "cp a.c b.c",
        "echo b.hlsl",
        "Compiling b.hlsl",
        "gcc a.o -o app",
        "clang -MM b.c",
        "b.hlsl",
        "cmake -E copy dxc.exe /out",
        "cmake -DCMAKE_C_COMPILER=clang -S .",
        "echo dxc -T ps_6_0 b.hlsl",
        "export CC=clang",
    ],
)
def test_a_command_that_compiles_nothing_is_not(load, line):
    assert load({"commands.txt": f"{line}\n{COMPILE}"}).options.skipped == []


def test_a_line_with_an_open_quote_is_never_audited_by_guesswork(load):
    job = load(
        {"commands.txt": f'gcc -DA="x -c b.c\n{COMPILE}'}, catalog=catalog(CatalogEntry("gcc"))
    )
    assert [skipped.reason for skipped in job.options.skipped] == [
        "a quotation mark is never closed"
    ]


def test_a_long_list_is_cut_and_counted(load):
    lines = [f"gcc -D{'X' * 600} -c {n}.c" for n in range(MAX_SKIPPED + 5)]
    options = load({"commands.txt": "\n".join([*lines, COMPILE])}).options
    assert (len(options.skipped), options.skipped_count) == (MAX_SKIPPED, MAX_SKIPPED + 5)
    assert options.skipped[7].command.endswith("X -c 7.c")


def test_registered_toolchains_are_audited_by_their_names_and_their_files(load):
    known = catalog(CatalogEntry("gcc"), CatalogEntry("house", FAMILIES["dxc"], Path("/o/wrap.sh")))
    lines = ["/usr/bin/gcc -c a.c", "gcc a.o -o app", "gcc b.xyz -o b", "house /T ps_6_0 a.hlsl"]
    job = load({"commands.txt": "\n".join([*lines, "/o/wrap.sh -T vs_6_0 a.hlsl"])}, catalog=known)
    assert [build.steps[0][0] for build in job.builds] == ["gcc", "gcc", "house", "house"]
    assert job.options.skipped == []


@pytest.mark.parametrize(
    ("toolchain", "programs"),
    [("clang-ci", ["clang-ci", "dxc"]), ("ci", ["ci", "dxc"]), ("house", ["clang", "house"])],
)
def test_a_toolchain_replaces_only_its_own_family(load, toolchain, programs):
    known = catalog(CatalogEntry("ci", FAMILIES["clang"]), CatalogEntry("house", FAMILIES["dxc"]))
    files = {"commands.txt": f"{COMPILE}\n{SHADER}"}
    job = load(files, Overrides(toolchain=toolchain), catalog=known)
    assert [build.steps[0][0] for build in job.builds] == programs


def test_a_toolchain_of_no_known_family_replaces_one_family_or_is_refused(load):
    overrides = Overrides(toolchain="mystery")
    assert load({"commands.txt": SHADER}, overrides).builds[0].steps[0][0] == "mystery"
    with pytest.raises(SpecError, match="run clang and dxc, and it is not known which"):
        load({"commands.txt": f"{COMPILE}\n{SHADER}"}, overrides)
