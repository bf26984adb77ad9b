"""What the dashboard shows of shipped files, and offers of a finished job."""

import hashlib
import json
import subprocess

from tests.support.dashboard import Visit
from tests.support.drivers import Driver
from tests.support.projects import write
from tests.support.signing import statements
from tests.support.tools import tool

C = "int scale(int x) { return x * 37; }\n"


def test_a_job_page_shows_what_ships_and_offers_the_proof(tmp_path, request):
    write(tmp_path, {"fresh.c": C, "stale.c": C, "absent.c": C})
    subprocess.run([tool("clang"), "-g", "-c", "fresh.c", "stale.c"], cwd=tmp_path, check=True)
    log = "".join(f"clang -g -c {name}.c\n" for name in ("fresh", "stale", "absent"))
    write(tmp_path, {"stale.c": C.replace("37", "41"), "commands.txt": log})
    driver = Driver("submit", request)
    _, report = driver.report("commands.txt", "--against-shipped", cwd=tmp_path)
    token, path = driver.env["SHADERAUDIT_TOKEN"], f"/jobs/{report['id']}"
    visit = Visit(driver.stack.url, token)
    fresh, stale = (hashlib.sha256((tmp_path / o).read_bytes()) for o in ("fresh.o", "stale.o"))

    page = visit.read(path)
    for words in (
        "1 build identical to the rebuild",
        "with a file missing",
        "the source changed since",
    ):
        assert words in page.text
    sums, signed, keys = (
        visit.get(next(link for link in page.links() if link.endswith(end))).text
        for end in ("checksums", "attestation", "keys.pem")
    )
    assert sums.startswith(f"{fresh.hexdigest()}  fresh.o\n# Not listed: 2 builds")
    [statement] = statements(signed)
    assert (statement["predicate"]["verdict"], statement["predicate"]["root"]) == (
        "same",
        str(tmp_path),
    )
    assert "PUBLIC KEY" in keys and "PRIVATE" not in keys + json.dumps(statement)

    sarif = visit.get(f"{path}/report?format=sarif").json()["runs"][0]["results"]
    assert [result["ruleId"] for result in sarif] == ["shipped-differs"] * 2

    page = visit.read(f"{path}/builds/2")
    assert f"{stale.hexdigest()} shipped" in page.text
    download = next(link for link in page.links() if stale.hexdigest() in link)
    assert visit.get(download).content == (tmp_path / "stale.o").read_bytes()

    again = driver.stack.client(token).post(f"/api/v1{path}/rerun").json()["id"]
    assert driver.stack.wait(again, token)["shipped"] == report["shipped"]
