"""The workflows that the docs offer for GitHub Actions."""

import re
import subprocess

import pytest
import yaml

from tests.support.tools import ROOT, tool

BLOCKS = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text("utf-8"), re.DOTALL)
WORKFLOWS = [block for block in BLOCKS if re.search("^jobs:", block, re.MULTILINE)]
[ON_WINDOWS] = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/windows.md").read_text("utf-8"))


def test_there_is_one_that_uploads_sarif():
    assert any("upload-sarif" in workflow for workflow in WORKFLOWS)


@pytest.mark.parametrize("workflow", [*WORKFLOWS, ON_WINDOWS], ids=range(len(WORKFLOWS) + 1))
def test_actionlint_accepts_it(workflow):
    done = subprocess.run([tool("actionlint"), "-"], input=workflow, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=range(len(WORKFLOWS)))
def test_it_can_check_out_be_cancelled_and_upload_a_failure(workflow):
    for job in yaml.safe_load(workflow)["jobs"].values():
        assert job.get("permissions", {"contents": "read"}).get("contents")
        for step in job["steps"]:
            assert not re.search(r"(?<!exec )shaderaudit (check|submit)", step.get("run", ""))
            if "upload-sarif" in step.get("uses", ""):
                assert step["if"].startswith("always()")
                assert job["permissions"]["security-events"] == "write"
