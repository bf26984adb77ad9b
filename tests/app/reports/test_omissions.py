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
def test_every_form_says_what_was_not_audited_and_strict_makes_it_trouble(name, request, tmp_path):
    driver = Driver(name, request)
    lines = [f"{tool('clang')} -c a.c -DN={{0,1}}", SKIPPED, "cp a.c b.c"]
    write(tmp_path, {"commands.txt": "\n".join(lines), "a.c": "int a;"})
    args = ["commands.txt", "--multiply", "--sample", "1", *(f"--report={f}" for f in FORMS)]

    done = driver(*args, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert SKIPPED in done.stdout
    assert done.stdout.endswith("1 reproducible; 1 command skipped; 1 other build left out.\n")
    written = {form: (tmp_path / form).read_text() for form in FORMS}
    assert [form for form in FORMS if "tools/wrap.sh" not in written[form]] == []
    assert "<b>.c" not in written["r.html"]
    reason = "wrap.sh is neither a known compiler nor a registered toolchain"
    assert json.loads(written["r.json"])["skipped"] == [{"command": SKIPPED, "reason": reason}]
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get(key) for key in ("tests", "skipped", "errors")] == ["2", "1", "0"]

    done = driver(*args, "--strict", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stdout.splitlines()[-1].startswith("Failed.")
    assert "1 command skipped, which --strict forbids" in done.stdout
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (suite.get("errors"), len(suite.findall(".//error"))) == ("1", 1)
