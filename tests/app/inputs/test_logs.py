import json

import pytest

from app.inputs.spec.document import SpecError
from tests.support.projects import as_windows_saves

COMPILE = "clang -c a.c -o a.o"


@pytest.mark.parametrize(
    ("line", "directory"),
    [
        (COMPILE, "."),
        (f"cd lib && {COMPILE}", "lib"),
        (f"cd lib; {COMPILE}", "lib"),
        (f"cd lib&&{COMPILE}&&true", "lib"),
        (f"set error=&& {COMPILE}", "."),
        (f"set error=& {COMPILE} 2>&1|tee log", "."),
        (f"mkdir -p /tmp/out;{COMPILE};true", "."),
        (f"cmake -E time {COMPILE}", "."),
        (f"cmake -E __run_co_compile --tidy=clang-tidy;-p --source=a.c -- {COMPILE}", "."),
        (f"pushd lib\npushd more\npopd\n{COMPILE}", "lib"),
        (f"pushd lib\ntrue && popd\n{COMPILE}", "."),
        (f"cd lib\n\n{COMPILE}", "lib"),
        (f"cd lib && true\n{COMPILE}", "."),
        (f": && /usr/bin/{COMPILE} && :", "."),
        (f"[3/10] /usr/bin/ccache {COMPILE} > log.txt 2>&1", "."),
        (f"cmake -E env CCACHE_DIR=/x sccache {COMPILE}", "."),
        (f"/usr/bin/cmake -E chdir lib {COMPILE}", "lib"),
        (f"sh -c 'cd lib && {COMPILE}'", "lib"),
        ("clang -c \\\n  a.c \\\n  -o a.o", "."),
        (f"\x1b[1;32m{COMPILE}\x1b[0m", "."),
        (f"@{COMPILE} || set error=1", "."),
        (
            r'C:\Windows\system32\cmd.exe /C "cd /D C:\game\my lib && '
            r'"C:\Program Files\LLVM\bin\clang.exe" -c a.c -o a.o"',
            "my lib",
        ),
    ],
)
def test_a_compile_is_found_however_its_line_wraps_it(load, line, directory):
    [build] = load({"commands.txt": line}, recorded_root=r"c:\Game").builds
    assert (build.steps, build.directory) == ((tuple(COMPILE.split()),), directory)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("-DX=a;b -DY=c; -DZ=A|B", ["-DX=a;b", "-DY=c;", "-DZ=A|B"]),
        ("-Ia;b -I c;d", ["-Ia;b", "-I", "c;d"]),
        ("\"-DX=a && b;\" -DY='c||d' -D '&&'", ["-DX=a && b;", "-DY=c||d", "-D", "&&"]),
        (r"-DX=a\&\&b", ["-DX=a&&b"]),
    ],
)
def test_a_separator_in_a_value_or_in_quotes_ends_no_command(load, written, words):
    [build] = load({"commands.txt": f"clang {written} -c a.c"}).builds
    assert build.steps == (("clang", *words, "-c", "a.c"),)


def test_other_programs_and_links_are_counted_and_skipped(load):
    lines = ["# it's a comment", "gcc -c b.c", "gcc -c c.c", "echo 'open", "clang a.o -o app"]
    lines.append("dxc /dumpbin a.dxil")
    job = load({"commands.txt": "\n".join([*lines, COMPILE])})
    assert [build.name for build in job.builds] == ["a.c"]
    assert job.notes == [
        "Skipped 5 other commands: 2 gcc, 1 echo, 1 clang (not a compile), 1 dxc (not a compile)."
    ]


def test_a_link_is_given_the_compiles_of_its_inputs_as_steps(load):
    lines = [f"clang -c -emit-llvm {n}.c -o {n}.bc" for n in "abc"]
    lines += ["llvm-link a.bc b.bc -o all.bc", "opt -O2 all.bc -o fast.bc"]
    last = load({"commands.txt": "\n".join(lines)}).builds[-1]
    assert last.name == "fast.bc (4 steps)"
    assert [" ".join(step) for step in last.steps] == [*lines[:2], *lines[3:]]


def test_compile_commands_may_have_strings_or_lists_and_their_braces_stay(load, root):
    entries = [
        {"directory": f"{root}/out", "arguments": ["clang", "-DV={1,2}", "-c", f"{root}/a.c"]},
        {"directory": f"{root}/out", "command": f'ccache clang "-I{root}/inc" -c ../b.c'},
        {"directory": f"{root}/out", "command": "g++ -c ../c.cc"},
        {"directory": f"{root}/out", "command": ""},
    ]
    files = {"out/compile_commands.json": as_windows_saves(json.dumps(entries, indent=1))}
    job = load(files | {"a.c": "", "b.c": ""})
    assert job.notes[0] == "Skipped 2 other commands: 1 g++, 1 (empty)."
    assert [(build.name, build.directory, build.steps[0]) for build in job.builds] == [
        ("a.c (V={1,2})", "out", ("clang", "-DV={1,2}", "-c", "/src/a.c")),
        ("b.c", "out", ("clang", "-I/src/inc", "-c", "../b.c")),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("commands.txt", 'true\nclang -c "a.c', "commands.txt: line 2: a quotation mark"),
        ("commands.txt", "gcc -c a.c", r"only commands of other programs \(1 gcc\)"),
        ("commands.txt", f"{COMPILE}\n\0", "line 2 holds a NUL"),
        ("commands.txt", "\nclang -c é.c".encode("cp1252"), "line 2 is not UTF-8"),
        ("compile_commands.json", '[{"file": "a.c"}]', 'entry 1: .* needs "directory"'),
        ("compile_commands.json", "[{", "line 1, column 3: not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(load, name, content, message):
    with pytest.raises(SpecError, match=message):
        load({name: content})
