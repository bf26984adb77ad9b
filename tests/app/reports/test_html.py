import subprocess
import sys
from dataclasses import replace

from app.reports.forms.html import render
from bitcode.inspection import Lint
from tests.support.dashboard import Document, assert_inert
from tests.support.reports import (
    DIAGNOSIS,
    HOSTILE,
    JOB,
    SERVER,
    compared,
    different,
    differing,
    failed,
    hostile,
    report_of,
    reproducible,
)
from tests.support.tools import PAIRS
from workers.model.faults import KnownFault


def html(results, **fields):
    return "".join(render(report_of(results, **fields)))


def test_the_report_tells_of_every_kind_of_build():
    builds = [differing("flaky"), different("moved"), failed("broken"), reproducible("calm")]
    waiver = {"builds": "moved", "impact": "code", "reason": "on purpose", "link": f"{SERVER}/1"}
    page = Document(html(builds, diagnosis=DIAGNOSIS, served=True, policy={"waivers": [waiver]}))
    for said in [
        "Failed 4 builds in 10 runs",
        "static uint kFloor = 3;",
        "Lower static global into Alloca",
        "on purpose",
        "-DWHITE=8",
        "undeclared identifier 'uv'",
        "calmidentical in 2 runs",
    ]:
        assert said in page.text
    assert f"{SERVER}/jobs/{JOB}/builds/1" in page.links()


def test_every_recorded_pair_is_drawn_with_its_worst_finding():
    for pair in (path.name for path in PAIRS.iterdir() if path.is_dir()):
        summary = compared(pair).findings[0].summary.replace("`", "")
        assert " ".join(summary.split()) in Document(html([differing("a", pair)])).text, pair


def test_users_text_stays_text():
    fault = KnownFault("x", HOSTILE, "javascript:alert(1)", HOSTILE, HOSTILE)
    builds = [hostile(known=[fault]), failed("broken", log=HOSTILE), reproducible(HOSTILE)]
    report = html(builds, lints=[Lint(HOSTILE, HOSTILE)], branch=HOSTILE)
    assert_inert(report)
    assert "<script>alert(1)</script>" in Document(report).text and r"\x1b[31m" in report


def test_the_report_stops_growing_with_the_job():
    base = compared("dxil-debug-permuted")

    def size(count):
        long = replace(base, findings=base.findings * count)
        builds = [differing(f"d{n}", problem=str(n), comparison=long) for n in range(count)]
        builds += [failed(f"f{n}", log=f"error: {n}") for n in range(count)]
        return len(html(builds + [reproducible(f"r{n}") for n in range(count)]))

    assert size(200) < 1.01 * size(130)


def test_rendering_needs_no_server_library():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'starlette', 'sqlalchemy']));"
        "import app.reports.forms.html"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
