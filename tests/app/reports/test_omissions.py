import json
from xml.etree import ElementTree

import pytest

from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.tools import tool

SKIPPED = "tools/wrap.sh -c 'x<b>.c'"
FORMS = ("r.json", "r.xml", "r.sarif", "r.md", "r.html")


@pytest.mark.slow
@pytest.mark.parametrize("name", DRIVERS)
def test_every_form_says_what_was_not_audited_which_is_trouble_by_default(name, request, tmp_path):
    driver = Driver(name, request)
    lines = [f"{tool('clang')} -c a.c -DN={{0,1}}", SKIPPED, "cp a.c b.c"]
    write(tmp_path, {"commands.txt": "\n".join(lines), "a.c": "int a;"})
    args = ["commands.txt", "--multiply", "--sample", "1", *(f"--report={f}" for f in FORMS)]

    done = driver(*args, "--no-strict", "--verbose", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert SKIPPED in done.stdout
    assert done.stdout.endswith("1 reproducible; 1 command skipped; 1 other build left out.\n")
    written = {form: (tmp_path / form).read_text() for form in FORMS}
    assert [form for form in FORMS if "tools/wrap.sh" not in written[form]] == []
    assert "<b>.c" not in written["r.html"]
    (skipped,) = json.loads(written["r.json"])["skipped"]
    assert (skipped["command"], "wrap.sh is n" in skipped["reason"]) == (SKIPPED, True)
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get(key) for key in ("tests", "skipped", "errors")] == ["2", "1", "0"]

    done = driver(*args, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stdout.splitlines()[-1].startswith("Failed.")
    assert "1 command skipped, which takes --skip or --no-strict to pass" in done.stdout
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (suite.get("errors"), len(suite.findall(".//error"))) == ("1", 1)

    write(tmp_path, {"policy.toml": 'skip = ["wrap.sh"]'})
    for option in ("--skip=wrap.*", "--policy=policy.toml"):
        done = driver(*args, option, cwd=tmp_path)
        assert (done.returncode, "1 command ruled out by skip" in done.stdout) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", DRIVERS)
def test_same_process_is_trouble_where_no_build_can_have_it(name, request, tmp_path):
    write(tmp_path, {"a.c": "int a;"})
    done = Driver(name, request)("--same-process", "--", tool("clang"), "-c", "a.c", cwd=tmp_path)
    assert (done.returncode, "could not apply same_process" in done.stdout) == (2, True)
