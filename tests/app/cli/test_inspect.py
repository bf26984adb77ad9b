import json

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
