import json
import re
import subprocess
import sys
import tracemalloc

from app.diffing.artifacts import compare_files
from tests.support.packs import packed, zipped
from tests.support.tools import PAIRS, shaderaudit

PERMUTED = PAIRS / "dxil-debug-permuted" / "a.dxil", PAIRS / "dxil-debug-permuted" / "b.dxil"
CHANGED = PAIRS / "spirv-constant-changed" / "a.spv", PAIRS / "spirv-constant-changed" / "b.spv"


def test_the_text_gives_the_impact_the_parts_and_the_known_fault():
    done = shaderaudit("diff", *PERMUTED)
    assert done.returncode == 1
    assert "debug info only: the code is identical" in done.stdout
    assert re.search(r"^    ILDB +\S", done.stdout, re.MULTILINE)
    assert re.search(r"^    same +SFI0 .* DXIL$", done.stdout, re.MULTILINE)
    assert "resembles DirectXShaderCompiler PR 8899" in done.stdout
    assert "\x1b" not in done.stdout


def test_json_has_the_comparison_and_the_known_faults():
    result = json.loads(shaderaudit("diff", "--format", "json", *PERMUTED).stdout)
    assert list(result) == ["identical", "impact", "parts", "findings", "known"]
    assert {"kind", "impact", "output", "part", "record", "count", "summary"} <= set(
        result["findings"][0]
    )
    assert [fault["id"] for fault in result["known"]] == ["dxc-8899"]


def test_equal_files_exit_0():
    done = shaderaudit("diff", CHANGED[0], CHANGED[0])
    assert (done.returncode, done.stdout.split()[-1]) == (0, "identical")


def test_detail_shows_the_records_on_a_console_without_unicode():
    done = shaderaudit("diff", "--detail", *CHANGED, env={"PYTHONIOENCODING": "ascii"})
    assert re.search(r"OpConstant float 0\.0625 +\| .*OpConstant float 0\.015625", done.stdout)


def test_trouble_exits_2_and_names_the_cause(tmp_path):
    for a, b, words in (
        (CHANGED[0], tmp_path / "absent", "absent: No such file"),
        (CHANGED[0], tmp_path, "is a folder"),
        (tmp_path, tmp_path, "there are no files"),
    ):
        done = shaderaudit("diff", a, b)
        assert (done.returncode, done.stdout) == (2, "")
        assert words in done.stderr


def test_it_imports_nothing_of_the_server_or_particular_to_linux():
    script = (
        "import sys, app.cli.commands.diff, app.cli.commands.inspect, bitcode.formats as f;"
        "[f._load(n) for r in f.FORMATS for n in (r.compare, r.inspect) if n];"
        "print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"pydantic", "rich", "resource", "httpx", "sqlalchemy"} & set(done.stdout.split())


def test_a_pair_of_shaders_is_compared_without_the_slow_imports():
    script = "import sys, app.cli; app.cli.run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-P", "-c", script, "diff", *PERMUTED]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    slow = {"bitcode.inspection", "datetime", "elftools", "json", "pydantic", "subprocess"}
    assert not slow & set(done.stdout.split())


def nested_pair(folder):
    for name, shader in zip("ab", PERMUTED, strict=True):
        pack = packed({"sea.dxil": shader.read_bytes()})
        (folder / name).write_bytes(zipped({"<b>\x1b[2J.pak": pack, "same.txt": b"x"}))
    return folder / "a", folder / "b"


def test_the_text_shows_each_member_under_the_file_that_holds_it(tmp_path):
    lines = shaderaudit("diff", *nested_pair(tmp_path)).stdout.splitlines()
    assert lines[1:3] == [r"    <b>\x1b[2J.pak", "      sea.dxil"]
    assert lines[3].startswith("        ILDB    5 records permuted")


def test_the_html_shows_the_names_that_lead_to_a_member(tmp_path):
    page = shaderaudit("diff", "--format", "html", *nested_pair(tmp_path)).stdout
    assert re.search(r"<li>&lt;b&gt;[^<]*\.pak</li><li>sea\.dxil</li>", page)


def test_a_large_file_is_not_held_in_memory(tmp_path):
    for name, shader in zip("ab", CHANGED, strict=True):
        with (tmp_path / name).open("wb") as file:
            file.seek(40 << 20)
            file.write(shader.read_bytes())
    tracemalloc.start()
    comparison = compare_files(tmp_path / "a", tmp_path / "b", 60)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [finding.record for finding in comparison.findings] == ["OpConstant"]
    assert peak < 20 << 20


def test_the_worst_member_comes_before_the_dates_of_its_archive(tmp_path):
    for day, shader in enumerate(CHANGED, 1):
        archive = zipped({"sky.spv": shader.read_bytes()}, date_time=(2020, 1, day, 0, 0, 0))
        (tmp_path / str(day)).write_bytes(archive)
    lines = shaderaudit("diff", tmp_path / "1", tmp_path / "2").stdout.splitlines()
    assert [line[:13].rstrip() for line in lines[1:]] == ["    sky.spv", "      globals", "    zip"]


def test_many_shaders_give_the_same_findings_on_all_cores_as_on_one(tmp_path):
    for side, shader in enumerate(CHANGED):
        data = shader.read_bytes()
        shaders = {f"{n}.spv": data.replace(b"main", b"%04d" % n) for n in range(90)}
        (tmp_path / str(side)).write_bytes(zipped({"game.pak": packed(shaders)}))
    files = tmp_path / "0", tmp_path / "1"
    findings = json.loads(shaderaudit("diff", "--format", "json", *files).stdout)["findings"]
    alone = compare_files(*files, 60).findings
    assert [each["summary"] for each in findings] == [each.summary for each in alone]
    assert sum(1 + len(each["also_in"]) for each in findings) == 90


def test_only_whole_lines_that_moved_are_drawn_as_moved(tmp_path):
    def page(other):
        (tmp_path / "a").write_text("#define A 0\n#define B 1\n")
        (tmp_path / "b").write_text(other)
        return shaderaudit("diff", "--format", "html", tmp_path / "a", tmp_path / "b").stdout

    assert '<figure class="permutation' in page("#define B 1\n#define A 0\n")
    words = page("#define B 0\n#define A 1\n")
    assert '<table class="side-by-side">' in words
    assert "the text:1" not in words
