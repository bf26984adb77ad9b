"""The recipe of docs/ci.md as a user runs it: a night, then a pull request with a baseline."""

import pytest

from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import TEXTURE_ARRAY, TONEMAP, write

pytestmark = pytest.mark.slow

MANIFEST = """
diagnosis_seconds = 0
suspect_runs = 4
[[builds]]
command = "dxc -T ps_6_0 -I early -I late {a,b,c}.hlsl"
[[builds]]
name = "flaky"
command = "dxc -T ps_6_6 -Zi -Qembed_debug flaky.hlsl"
"""
FILES = {
    "shaderaudit.toml": MANIFEST,
    "a.hlsl": TONEMAP,
    "b.hlsl": TONEMAP + "\n",
    "c.hlsl": '#include "shared.hlsli"\n',
    "late/shared.hlsli": TONEMAP,
    "early/other.hlsli": "",
    "flaky.hlsl": TEXTURE_ARRAY,
}


@pytest.mark.parametrize("name", DRIVERS)
def test_a_pull_request_compiles_what_it_touched_and_passes_an_old_fault(name, tmp_path, request):
    driver, folder = Driver(name, request), write(tmp_path / "game", FILES)
    reuse = ["--evidence", tmp_path / "the cache"] if name == "check" else ["--reuse"]
    baseline = tmp_path / "main.json"
    status, night = driver.report(*reuse, "--runs", 6, "--report", baseline, cwd=folder)
    assert (status, night["run_count"], night["reused"]) == (1, 24, 0)

    write(folder, {"early/shared.hlsli": TONEMAP.replace("main(", "main (")})
    saved = tmp_path / "saved"
    status, branch = driver.report(*reuse, "--baseline", baseline, "--save", saved, cwd=folder)
    assert status == 0
    assert [(b["reused"], len(b["runs"])) for b in branch["builds"]] == [
        *[(True, 6), (True, 6), (False, 4), (True, 6)]
    ]
    assert (branch["run_count"], branch["reused_runs"]) == (4, 18)
    assert branch["builds"][3]["comparison"] == night["builds"][3]["comparison"]
    assert len([*saved.glob("*/*.dxil")]) == 2
    assert "reads" not in branch["builds"][0]
