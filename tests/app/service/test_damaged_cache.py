"""A worker whose copy of the sources is damaged fetches them again, and reports nothing of it."""

import os

from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.servers import Stack


def test_a_truncated_cached_source_gives_no_result_of_its_own(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    with Stack(tmp_path / "service", embedded=False) as stack:
        stack.add_worker(1, TMPDIR=str(scratch))
        [before] = stack.wait(job := stack.submit(spec(TONEMAP), SOURCES))["builds"]
        [cached] = scratch.rglob("tonemap.hlsl")
        os.truncate(cached, 0)
        again = stack.client().post(f"/api/v1/jobs/{job}/rerun").json()["id"]
        [after] = stack.wait(again)["builds"]
    assert (after["verdict"], after["variants"]) == ("reproducible", before["variants"])
