"""Policy, waivers, causes and baselines as a user meets them, through `check` and `submit`."""

import json
import re
import textwrap
import tomllib

import pytest
from sqlalchemy import update

from app.service.store.tables import Project
from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.servers import until
from tests.support.slack import Webhook, words
from tests.support.tools import tool

QUICK = ("--vary", "path", "--diagnosis-seconds", "0")
# Each of these builds names its source by an absolute path, which `--vary path` changes.
LEAKS = "const char *{} = __FILE__;\n"


@pytest.fixture(params=DRIVERS)
def driver(request):
    tool("clang")
    return Driver(request.param, request)


def project(folder, **sources):
    lines = [f"clang -c -emit-llvm {folder}/{name}.c" for name in sources]
    files = {f"{name}.c": text for name, text in sources.items()}
    return write(folder, files | {"commands.txt": "\n".join(lines)})


def column(report, key):
    return {build["name"]: build[key] for build in report["builds"]}


def test_a_build_that_compiles_only_sometimes_fails_under_any_fail_on(driver, tmp_path):
    project(tmp_path, a='#include "/src/only.h"\n', b=LEAKS.format("b"))
    write(tmp_path, {"only.h": "", "p.toml": 'fail_on = "never"'})

    status, report = driver.report("commands.txt", *QUICK, "--policy", "p.toml", cwd=tmp_path)

    assert set(column(report, "verdict").values()) == {"nondeterministic"}
    assert (status, column(report, "passed")) == (1, {"a.c": False, "b.c": True})


def test_the_suggested_waiver_passes_the_builds_seen_and_no_other(driver, tmp_path):
    leaking = {name: LEAKS.format(name) for name in "abc"}
    project(tmp_path, a=leaking["a"], b=leaking["b"])
    first = driver("commands.txt", "--verbose", *QUICK, cwd=tmp_path)
    snippet = first.stdout.partition("for --policy, with any blanks filled in:\n")[2]
    snippet = snippet.partition("\n\n")[0]
    (waiver,) = tomllib.loads(snippet)["waivers"]
    assert (first.returncode, waiver["names"]) == (1, ["a.c", "b.c"])
    assert "expires" in waiver

    filled = textwrap.dedent(snippet).replace('reason = ""', 'reason = "soon"')
    filled = filled.replace('link = ""', 'link = "https://bugs.example.com/1"')
    write(project(tmp_path, **leaking), {"policy.toml": filled})
    options = ("--policy", "policy.toml", "--report", "r.txt")
    status, report = driver.report("commands.txt", *QUICK, *options, cwd=tmp_path)

    assert len(set(column(report, "problem").values())) == 1
    assert (status, column(report, "passed")) == (1, {"a.c": True, "b.c": True, "c.c": False})
    assert "to the file that --policy names" in (tmp_path / "r.txt").read_text()


def test_builds_are_told_of_by_cause_whatever_their_ids(driver, tmp_path):
    tool("faketime")
    # Both strings keep their length, so that the path and the clock give one id.
    project(tmp_path, path="const char c = __FILE__[1];", date="const char c = __DATE__[10];")
    write(tmp_path, {"debug.c": "int d;"})
    with (tmp_path / "commands.txt").open("a") as file:
        file.write("\nclang -c -g -emit-llvm debug.c")
    listing = (tmp_path / "commands.txt").read_text().replace(f"{tmp_path}/date.c", "date.c")
    write(tmp_path, {"commands.txt": listing})

    with Webhook() as webhook:
        if driver.stack:
            with driver.stack.database.writing() as session:
                ours = update(Project).filter_by(name=driver.project)
                session.execute(ours.values(slack_webhook=webhook.url))
        options = ("--vary", "path,time", "--report", "r.txt")
        _, report = driver.report("commands.txt", *options, cwd=tmp_path)
        if driver.stack:
            (message,) = until(lambda: webhook.accepted, "the alert")
            assert message["text"].endswith(": 2 new problems")
            assert re.search("in 2 builds.*Also as problem.*the build path", words(message), re.S)

    told = {
        tuple(cause["factors"]): [e["name"] for p in cause["problems"] for e in p["examples"]]
        for cause in report["causes"]
    }
    assert told == {("path",): ["path.c", "debug.c"], ("time",): ["date.c"]}
    text = (tmp_path / "r.txt").read_text()
    assert "✗ 2 builds vary with one cause" in text
    assert "✗ date.c" in text


def test_only_what_the_baseline_lacks_fails(driver, tmp_path):
    on_main = ("--branch", "main") if driver.stack else ()
    project(tmp_path, old=LEAKS.format("o"), mended=LEAKS.format("m"), broken="int b;")
    driver("commands.txt", *QUICK, "--extra-runs=0", "--report=base.json", *on_main, cwd=tmp_path)

    project(tmp_path, old=LEAKS.format("o2"), mended="int m;", broken=LEAKS.format("b"))
    (tmp_path / "commands.txt").write_text(
        (tmp_path / "commands.txt").read_text().replace(f"{tmp_path}/mended.c", "mended.c")
    )
    baseline = ("--baseline", "main" if driver.stack else "base.json")
    status, report = driver.report("commands.txt", *QUICK, *baseline, cwd=tmp_path)

    assert column(report, "standing")["old.c"] == "already_there"
    assert column(report, "standing")["mended.c"] == "fixed"
    assert column(report, "new") == {"old.c": False, "mended.c": False, "broken.c": True}
    assert (status, report["failing"]) == (1, 1)

    # As if that job had happened to miss the fault in broken.c.
    report["builds"][2] |= {"verdict": "reproducible", "comparison": None, "problem": None}
    write(tmp_path, {"base.json": json.dumps(report)})
    options = ("--baseline", "base.json", "--only", "old.c", "--only", "broken.c")
    status, again = driver.report("commands.txt", *QUICK, *options, cwd=tmp_path)
    assert (status, again["baseline"]["counts"]) == (0, {"already_there": 1, "missed": 1})
    if driver.stack:
        token = driver.env["SHADERAUDIT_TOKEN"]
        rerun = driver.stack.client(token).post(f"/api/v1/jobs/{again['id']}/rerun").json()
        assert driver.stack.wait(rerun["id"], token)["baseline"] == again["baseline"]
