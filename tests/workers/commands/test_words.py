import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.commands.words import split
from workers.compilers.arguments import CommandError
from workers.compilers.families import family_of, toolchain_name


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("\ufeff dxc  -T ps_6_0\tx.hlsl\r\n", ["dxc", "-T", "ps_6_0", "x.hlsl"]),
        (
            r'"C:\Program Files (x86)\dxc.exe" "x.fx" "/Fhdir\x.inc" /VnName',
            [r"C:\Program Files (x86)\dxc.exe", "x.fx", r"/Fhdir\x.inc", "/VnName"],
        ),
        (r"dxc \\server\share\x.hlsl", ["dxc", r"\\server\share\x.hlsl"]),
        (r"dxc -Fd pdb\ x.hlsl", ["dxc", "-Fd", "pdb\\", "x.hlsl"]),
        (r"dxc -I inc\ -Zi /Fdpdb\ x.hlsl", ["dxc", "-I", "inc\\", "-Zi", "/Fdpdb\\", "x.hlsl"]),
        (r"dxc -I ..\inc\ x.hlsl", ["dxc", "-I", "..\\inc\\", "x.hlsl"]),
        (r'dxc -Fd "my pdb\" x.hlsl', ["dxc", "-Fd", "my pdb\\", "x.hlsl"]),
        (r'dxc -Fd "my pdb\\" x.hlsl', ["dxc", "-Fd", "my pdb\\", "x.hlsl"]),
        (r"dxc O'Neil\a.hlsl -I O'Neil", ["dxc", r"O'Neil\a.hlsl", "-I", "O'Neil"]),
        (r"clang my\ file.c -DA=\"b\" -DF\(x\)", ["clang", "my file.c", '-DA="b"', "-DF(x)"]),
        (r"""clang -I'my dir' '-DA="b c"' ''""", ["clang", "-Imy dir", '-DA="b c"', ""]),
        (r'clang -DP="\"a b\"" é.c', ["clang", '-DP="a b"', "é.c"]),
    ],
)
def test_a_line_splits_as_its_shell_would_split_it(line, words):
    assert split(line) == words


@given(st.lists(st.text("ab '\"$-/=é", max_size=8), max_size=5))
def test_words_survive_the_quoting_of_posix(words):
    assert split(shlex.join(words)) == words


@given(st.lists(st.text('ab "\\-/', max_size=8), max_size=5))
def test_words_survive_the_quoting_of_windows(words):
    words = ["dxc.exe", *words]
    assert split(subprocess.list2cmdline(words)) == words


@pytest.mark.parametrize("line", ['dxc "x.hlsl', "clang 'x.c"])
def test_an_open_quote_is_refused(line):
    with pytest.raises(CommandError, match="never closed"):
        split(line)


@pytest.mark.parametrize(
    ("word", "name", "kind"),
    [
        (r"C:\Windows Kits\10\bin\DXC.EXE", "dxc", "dxc"),
        ("dxc-1.9.2607", "dxc-1.9.2607", "dxc"),
        ("/usr/bin/clang-16", "clang-16", "clang"),
        ("clang++", "clang++", "clang"),
        ("aarch64-linux-android21-clang++", "aarch64-linux-android21-clang++", "clang"),
        ("llvm-link-22", "llvm-link-22", "llvm-link"),
        ("./opt", "opt", "opt"),
        *((word, word, None) for word in ("clang-tidy", "clang-cl", "optipng", "cmake", "fxc")),
    ],
)
def test_the_first_word_gives_a_name_and_a_family(word, name, kind):
    assert (toolchain_name(word), getattr(family_of(word), "name", None)) == (name, kind)
