"""`check` and `submit` drive one planner, so the same job must give the same report."""

import json
import re

import pytest

from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import BLEND, write
from tests.support.tools import tool

CLEAN = '[[builds]]\nname = "clean"\ncommand = "clang -c -emit-llvm blend.c"\n'
# The clock stands in for a flaky compiler: its builds always differ, and always in one way.
FLAKY = '[[builds]]\nname = "flaky"\ncommand = "clang -c -emit-llvm -DN={1,2} stamp.c"\n'
QUICK = 'vary = ["time"]\nsuspect_runs = 3\ndiagnosis_seconds = 0\n'
WAIVER = '[[policy.waivers]]\nimpact = "code"\nreason = "soon"\nlink = "https://example.com/1"\n'
STEPS = [f"clang-16 -c -emit-llvm -Dx={n} global.c -o {n}.bc" for n in "abc"]
LINKED = f"[[builds]]\nsteps = {[*STEPS, 'llvm-link-16 a.bc b.bc c.bc -o all.bc']}\n"

JOBS = {
    "clean": (0, CLEAN),
    "flaky": (1, QUICK + CLEAN + FLAKY),
    "diagnosed": (1, 'vary = ["time"]\n' + FLAKY.replace("{1,2}", "1")),
    "waived": (0, QUICK + WAIVER + CLEAN + FLAKY),
    "failing": (2, CLEAN + '[[builds]]\ncommand = "clang -c broken.c"\n'),
    "against": (1, CLEAN + 'against = { flags = ["-O2"] }\n'),
    "linted": (1, "lint = true\n" + CLEAN + LINKED),
}
FILES = {"blend.c": BLEND, "stamp.c": "const char *built = __TIME__;", "broken.c": "int x = oops;"}
FILES["global.c"] = "int x;"
IDS_TIMES_AND_HOSTS = {"url", "project", "created_at", "finished_at", "seconds", "host"}


def comparable(value, flaky=False):
    """Blanks ids, times and hosts, and the digests and clock readings of what is flaky."""
    if isinstance(value, dict):
        flaky = flaky or value.get("verdict") == "nondeterministic"
        return {k: comparable(v, flaky) for k, v in value.items() if k not in IDS_TIMES_AND_HOSTS}
    if isinstance(value, list):
        return [comparable(item, flaky) for item in value]
    if isinstance(value, str) and flaky:
        return re.sub(r"\b[0-9a-f]{64}\b|\d\d:\d\d:\d\d", "*", value)
    return value


@pytest.mark.parametrize("job", JOBS)
def test_check_and_submit_give_the_same_report(job, tmp_path, request):
    tool("llvm-link-16")
    tool("faketime")
    status, manifest = JOBS[job]
    write(tmp_path, FILES | {"shaderaudit.toml": manifest})
    reports = []
    for name in DRIVERS:
        done = Driver(name, request)("--format", "json", cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        reports.append(comparable(json.loads(done.stdout) | {"id": None}))

    assert reports[0] == reports[1]
    runs = [len(build["runs"]) for build in reports[0]["builds"]]
    assert runs[0] == {"flaky": 3, "against": 4}.get(job, 2)
    if job == "diagnosed":
        assert reports[0]["problems"][0]["diagnosis"]["factors"] == ["time"]
