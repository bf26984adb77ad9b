import json
import struct

import pytest

from tests.support.packs import packed, zipped
from tests.support.tools import PAIRS, shaderaudit

SHADER = PAIRS / "dxil-debug-permuted" / "a.dxil"


def test_each_format_is_named_and_counted():
    files = SHADER, PAIRS / "dxil-debug-pdb" / "a.pdb", PAIRS / "spirv-renumbered" / "a.spv"
    done = shaderaudit("inspect", "--format", "json", *files)
    result = json.loads(done.stdout)
    assert (done.returncode, result["lints"]) == (0, [])
    assert [file["format"] for file in result["files"]] == ["dxil", "pdb", "spirv"]
    assert all(file["record_count"] > 50 for file in result["files"])


def test_records_are_shown_only_on_request():
    assert "numthreads x" not in shaderaudit("inspect", SHADER).stdout
    assert "numthreads x" in shaderaudit("inspect", "--records", SHADER).stdout


def test_files_are_linted_together():
    done = shaderaudit("inspect", *sorted((PAIRS / "probe-checksum").glob("*.bc")))
    assert done.returncode == 1
    assert "✗ probe-checksum-mismatch" in done.stdout


def test_a_broken_file_is_trouble_and_the_others_are_still_shown(tmp_path):
    (tmp_path / "cut.dxil").write_bytes(SHADER.read_bytes()[:100])
    done = shaderaudit("inspect", tmp_path / "cut.dxil", SHADER)
    assert done.returncode == 2
    assert "cut.dxil: the container is cut short" in done.stderr
    assert "ILDB" in done.stdout


def test_a_file_that_holds_files_is_listed_to_any_depth(tmp_path):
    pack = packed({"sea.dxil": SHADER.read_bytes()})
    (tmp_path / "game.zip").write_bytes(zipped({"data.pak": pack, "cut.gz": b"\x1f\x8b\x08"}))
    lines = [
        line.split() for line in shaderaudit("inspect", tmp_path / "game.zip").stdout.split("\n")
    ]
    assert lines[0][1:] == ["zip,", "2", "members"]
    assert (lines[1][0], lines[2]) == ("data.pak", ["sea.dxil", "8,436", "B", "dxbc"])
    assert "gzip the gzip stream is cut short" in " ".join(lines[3])
    assert "numthreads x" in shaderaudit("inspect", "--records", tmp_path / "game.zip").stdout


@pytest.mark.parametrize(("name", "shown"), [("\x1b[2", r"\x1b[2"), ("\u202e", r"\u202e")])
def test_a_record_cannot_act_on_the_terminal(name, shown, tmp_path):
    module = struct.pack("<7I4s", 0x07230203, 0x10000, 0, 2, 0, 3 << 16 | 7, 1, name.encode())
    (tmp_path / "a.spv").write_bytes(module)
    assert f'OpString "{shown}"' in shaderaudit("inspect", "--records", tmp_path / "a.spv").stdout
