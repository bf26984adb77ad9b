import subprocess

import pytest

from tests.support.tools import newest, tool
from workers.commands.step import CommandError, read_step
from workers.commands.words import MAX_BYTES, MAX_DEPTH, map_paths, split
from workers.compilers.families import FAMILIES, family_of, installed_family
from workers.model.roles import Role


@pytest.fixture
def read(tmp_path):
    def read(line, directory="."):
        words = split(line)
        kind = installed_family(words[0])
        step = read_step(words, kind, root=tmp_path, directory=directory)
        assert read_step(step.words, kind, root=tmp_path, directory=directory).words == step.words
        return step

    return read


def test_a_windows_command_runs_as_its_clean_form_does(read):
    step = read(r'dxc "fx\x.fx" /WX /Zi /Tps_6_0 -HV 2021 /EName "/Fhdir\x.inc" /Fdpdb\ /VnName')
    clean = "dxc fx/x.fx -WX -Zi -T ps_6_0 -HV 2021 -E Name -Fh dir/x.inc -Fd pdb/ -Vn Name"
    assert step.words == tuple(clean.split())
    assert step.outputs == (("pdb", "pdb/", True, False), ("header", "dir/x.inc", False, False))
    assert step.inputs == ("fx/x.fx",)


@pytest.mark.parametrize(
    "source",
    ["/src/x.hlsl", "/Engine/x.usf", "/Include/x.hlsl", "/Data/x.txt", "/Temp/x", "/Fog.hlsl"],
)
def test_an_absolute_path_is_not_taken_for_an_option(read, source):
    step = read(f"dxc /Zi /DA=b/c.hlsl /I../inc {source} /Foout/x.cso")
    assert step.words == (
        "dxc",
        "-Zi",
        "-D",
        "A=b/c.hlsl",
        "-I",
        "../inc",
        source,
        "-Fo",
        "out/x.cso",
    )
    assert (step.inputs, step.include_dirs) == ((source,), ("../inc",))


def test_the_values_of_options_are_not_taken_for_sources(read):
    step = read(r"dxc -fvk-b-shift 1 0 x.hlsl -vkbr b0 0 1 2 -denorm ftz -D P=a\b -Fre r")
    assert step.inputs == ("x.hlsl",)
    assert r"P=a\b" in step.words
    assert read("clang -x c -target amdgcn -D A -mllvm -a -c x.c -Xclang b").inputs == ("x.c",)


def test_every_output_of_dxc_has_a_role_and_the_last_of_a_repeated_flag_counts(read):
    step = read("dxc x.hlsl -Fo old -Fsh 7 -Frs 6 -Fre 5 -Fc4 -Fh3 -Fd2 -Fo1")
    assert [(o.role, o.path) for o in step.outputs] == list(zip(Role, "1234567", strict=False))


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ("dxc x.hlsl /MD -MF x.d -Fo o -Fe log", "dxc x.hlsl -Fo o"),
        ("clang -MD -MT o -MFx.d -MP -Wp,-MMD,y.d -o o -c x.c", "clang -o o -c x.c"),
        ("dxc fx/x.hlsl -Fd x.pdb", "dxc fx/x.hlsl -Fd x.pdb -Fo x.dxil"),
        ("dxc x.hlsl -spirv", "dxc x.hlsl -spirv -Fo x.spv"),
        ("dxc x.hlsl /P", "dxc x.hlsl -P -Fi x.i"),
        (r"clang++-16 -c lib\x.cpp -I..\inc", "clang++-16 -c lib/x.cpp -I../inc -o x.o"),
        ("clang -c x.c -o /dev/null", "clang -c x.c -o x.o"),
        ("clang -E x.c -o -", "clang -E x.c -o x.i"),
        ("clang -c -emit-llvm x.bc", "clang -c -emit-llvm x.bc -o x.out.bc"),
        ("llvm-link a.bc b.bc", "llvm-link a.bc b.bc -o a.linked.bc"),
        ("opt -passes sroa -S a.bc", "opt -passes sroa -S a.bc -o a.opt.ll"),
    ],
)
def test_a_build_is_judged_on_its_code_whatever_else_it_asks_for(read, line, runs):
    step = read(line)
    assert " ".join(step.words) == runs
    assert step.outputs[0].role == "object"
    assert step.outputs[0].path in runs.split()


@pytest.mark.parametrize("line", ["clang -c x.c -oy", "opt x --o=y", "llvm-link x -o=y"])
def test_each_spelling_of_the_output_is_found(read, line):
    assert read(line).outputs == (("object", "y", False, False),)


@pytest.mark.parametrize(
    "line", [r"tool.sh a\b @c", "gzip -k a", "grep -o /x a", "t -o -", "t --driver-mode=cl a.c"]
)
def test_a_program_of_no_known_family_gets_its_own_words_and_no_more(read, line):
    step = read(line)
    assert (" ".join(step.words), step.outputs) == (line, ())


@pytest.mark.parametrize("flags", ["-c", "-S", "-c -emit-llvm", "-S -emit-llvm", "-c -flto=thin"])
def test_the_default_output_is_the_one_that_clang_chooses(read, tmp_path, flags):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "x.y.c").write_text("int x;")
    subprocess.run([newest("clang"), *flags.split(), "lib/x.y.c"], cwd=tmp_path, check=True)
    assert (tmp_path / read(f"clang {flags} lib/x.y.c").outputs[0].path).is_file()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dxc x.hlsl -T", "before the value of -T"),
        ("clang -c x.c -o", "before the value of -o"),
        ("dxc -T ps_6_0", "no source file"),
        ("clang -fsyntax-only x.c", "no output to compare"),
        ("clang -c x.c y.c", "2 sources"),
        ("dxc x.hlsl > x.txt", "not run by a shell"),
        ("dxc x.hlsl -Fo ../x.cso", "outside the source root"),
        ("dxc x.hlsl -Fo /src/../tmp/x", "outside the source root"),
        (r"dxc x.hlsl -Fo C:\out\x.cso", "outside the source root"),
        ("dxc @missing.rsp", "cannot read the response file missing.rsp"),
        ("dxc @../args.rsp", "outside the source root"),
    ],
)
def test_a_command_that_cannot_be_audited_says_why(read, line, message):
    with pytest.raises(CommandError, match=message):
        read(line)


def test_response_files_are_read_as_windows_saves_them(read, tmp_path):
    (tmp_path / "fx").mkdir()
    (tmp_path / "fx/a.rsp").write_bytes(
        '\ufeff/Zi\r\n\r\n# why\r\n"é x.hlsl" @..\\b.rsp\r\n'.encode()
    )
    (tmp_path / "b.rsp").write_text(r"/Fo out\x.cso")
    step = read("dxc @a.rsp -Od", "fx")
    assert step.words == ("dxc", "-Zi", "é x.hlsl", "-Fo", "out/x.cso", "-Od")
    assert step.responses == ("fx/a.rsp", "b.rsp")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda n: b"@0", "includes itself"),
        (lambda n: b"@%d" % (n + 1), "nested 16 deep"),
        (lambda n: b"@%d " % (n + 1) * 9 if n < 9 else b"", "256 response files"),
        (lambda n: b" " * (MAX_BYTES + 1) * (n == 0), "may hold"),
        (lambda n: "-Dé".encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_bad_response_files_are_refused(read, tmp_path, content, message):
    for number in range(MAX_DEPTH + 2):
        (tmp_path / str(number)).write_bytes(content(number))
    with pytest.raises(CommandError, match=message):
        read("dxc x.hlsl @0")


def test_a_response_file_that_links_out_of_the_root_is_not_read(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "secret").write_text("x.hlsl")
    (tmp_path / "root" / "a.rsp").symlink_to(tmp_path / "secret")
    with pytest.raises(CommandError, match="outside the source root"):
        read_step(["dxc", "@a.rsp"], FAMILIES["dxc"], root=tmp_path / "root", directory=".")


@pytest.mark.parametrize(
    "line",
    [
        "dxc <a> /Zi /I<b> -Fo <c> /Fd<d> -E main -DA=b @<e> -MF f",
        "clang -c <a> -isystem<b> -include <c> -o<d> -ffile-prefix-map=<e>=. -D f -std=c11",
        "clang <a> -Xclang -include-pch -Xclang <b> -fprofile-use=<c> -Xclang d",
        "opt <a> -passes b --o=<c>",
    ],
)
def test_paths_alone_are_mapped_and_keep_their_spelling(line):
    words = line.replace("<", "").replace(">", "").split()
    assert map_paths(words, family_of(words[0]), "<{}>".format) == line.split()


def test_the_last_level_of_debug_info_counts(read):
    asked = {"-g": True, "-g0 -gdwarf-4": True, "-g -g0": False, "-gz": False, "-g -E": False}
    assert {flags: FAMILIES["clang"].asks_for_debug_info(flags.split()) for flags in asked} == asked


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("gcc", r""""-DA=\"a\tb\"" '-DB=c\'d "e' -DC=f\ g\\h"""),
        ("gcc", "-DA=1\r\n-DB=#2\n-DC='x\ny'\t-DD=\"open"),
        ("cl", r'''-DA=a\tb "-DB=c\\" -DC=\"d\\\" "-DD=e""f g" -DE='h -DF=""'''),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_response_file_is_read_as_clang_reads_it(read, tmp_path, mode, text, encoding):
    (tmp_path / "r.rsp").write_bytes(text.encode(encoding))
    (tmp_path / "x.c").touch()

    def plan(args):
        command = [tool("clang-16"), "-###", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stderr

    line = f"--driver-mode={mode} @r.rsp -c x.c -o x.o"
    assert plan(read(f"clang {line}").words[1:]) == plan(line.split())


def test_rustc_takes_each_line_of_a_response_file_for_one_word(read, tmp_path):
    (tmp_path / "r.rsp").write_text('--cfg\r\nfeature="a b"\r\n')
    assert read("rustc @r.rsp x.rs").words == ("rustc", "--cfg", 'feature="a b"', "x.rs")
