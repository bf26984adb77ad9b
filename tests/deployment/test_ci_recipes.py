"""The GitHub Action, the GitLab template, and the workflows that the docs offer."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.support.projects import BLEND, write
from tests.support.tools import ROOT, SHADERAUDIT, shaderaudit, tool

ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
STEPS = ACTION["runs"]["steps"]
TEMPLATE = yaml.safe_load((ROOT / "gitlab-ci.yml").read_text("utf-8"))[".shaderaudit"]
PAGES = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("ci.md", "windows.md"))
BLOCKS = re.findall(r"(?s)```yaml\n(.*?)```", PAGES)
WORKFLOWS = [block for block in BLOCKS if re.search("(?m)^jobs:", block)]

STAMP = 'echo "#define STAMP $$"\n'
MAKEFILE = """\
all: blend.o stamp.h
blend.o: blend.c
\t$(CC) -c $< -o $@
%.h: %.sh
\tsh $< > $@
"""


def actionlint(folder, workflow):
    """It knows the inputs and outputs only of an action in the same repository."""
    local = workflow.replace("OWNER/shaderaudit@main", "./")
    write(folder, {".git/HEAD": "", ".github/workflows/audit.yml": local})
    shutil.copy(ROOT / "action.yml", folder)
    done = subprocess.run([tool("actionlint")], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=range(len(WORKFLOWS)))
def test_actionlint_accepts_the_docs_workflows(workflow, tmp_path):
    actionlint(tmp_path, workflow)


def test_actionlint_accepts_the_actions_steps(tmp_path):
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": STEPS}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"audit": job}}
    actionlint(tmp_path, yaml.safe_dump(workflow))


def test_users_text_reaches_scripts_only_through_variables():
    scripts = [*(step.get("run", "") for step in STEPS), *TEMPLATE["script"]]
    assert not [script for script in scripts if re.search(r"\$\{\{|\$\[\[|\beval\b", script)]


def test_the_docs_grant_what_the_upload_of_sarif_needs():
    (workflow,) = (yaml.safe_load(each) for each in WORKFLOWS if "upload-sarif" in each)
    (job,) = workflow["jobs"].values()
    assert job["permissions"] == {"actions": "read", "contents": "read", "security-events": "write"}


def checkout(folder, **files):
    """Makes a fresh checkout, at the same path each time. Its generator is at fault."""
    shutil.rmtree(folder, ignore_errors=True)
    sources = {"Makefile": MAKEFILE, "blend.c": BLEND, "stamp.sh": STAMP}
    return write(folder, sources | {f"{name}.sh": text for name, text in files.items()})


class Runner:
    """Runs the action's scripts as GitHub does, with a folder as its cache."""

    def __init__(self, folder):
        self.temp, self.cache, self.work = folder / "temp", folder / "cache", folder / "my game"
        # The sandbox works here already, and a test must not change the machine.
        self.bin = write(
            folder / "bin", dict.fromkeys(("sudo", "sysctl", "apt-get"), "#!/bin/sh\n")
        )
        for stub in self.bin.iterdir():
            stub.chmod(0o755)

    def run(self, event, ref, **inputs):
        """Gives the audit's exit status and the job's summary."""
        shutil.rmtree(self.temp, ignore_errors=True)
        write(self.temp, {"summary": "", "event": '{"repository": {"default_branch": "main"}}'})
        (self.temp / "shaderaudit-venv").symlink_to(sys.prefix)
        defaults = {name: each.get("default") for name, each in ACTION["inputs"].items()}
        self.values = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        self.variables = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(self.temp / "event"),
            "GITHUB_REF_TYPE": "tag" if ref.startswith("v") else "branch",
            "GITHUB_REF_NAME": ref,
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "GITHUB_OUTPUT": str(self.temp / "output"),
            "RUNNER_TEMP": str(self.temp),
            "PATH": f"{self.bin}:{os.environ['PATH']}",
        }
        assert self.script("prepare") == 0
        restore, save = (s["with"] for s in STEPS if s.get("uses", "").startswith("actions/cache"))
        if self.cache.exists():
            shutil.copytree(self.cache, self.expanded(restore["path"]))
        status = self.script("audit")
        if self.values.get("steps.audit.outputs.keep") == "true":
            shutil.copytree(self.expanded(save["path"]), self.cache, dirs_exist_ok=True)
        return status, (self.temp / "summary").read_text("utf-8")

    def script(self, name):
        (step,) = (step for step in STEPS if step.get("id") == name)
        own = {key: self.expanded(value) for key, value in step["env"].items()}
        write(self.temp, {"output": ""})
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(shell, cwd=self.work, env=os.environ | self.variables | own)
        for key, _, value in (x.partition("=") for x in (self.temp / "output").read_text().split()):
            self.values[f"steps.{name}.outputs.{key}"] = value
        return done.returncode

    def expanded(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: self.values[found[1]], text)

    def report(self, name):
        folder = self.expanded(ACTION["outputs"]["reports"]["value"])
        return json.loads(Path(folder, f"{name}.json").read_text("utf-8"))


def at_fault(report):
    builds = (build for build in report["builds"] if not build["passed"])
    return [output["path"] for build in builds for output in build["runs"][0]["outputs"]]


def test_the_action_sets_a_baseline_by_night_and_gates_a_pull_request_on_it(tmp_path):
    runner = Runner(tmp_path)
    command = f"make CC='{tool('clang')}' all $(ls *.sh | sed 's/sh$/h/')"
    given = {"command": command, "options": "--diagnosis-seconds 0 --ships '*.h' --extra-runs=0"}

    checkout(runner.work)
    status, summary = runner.run("schedule", "main", **given)
    assert (status, summary.count("shaderaudit: failed")) == (1, 2), summary
    assert at_fault(runner.report("rebuild")) == at_fault(runner.report("check")) == ["stamp.h"]
    assert runner.report("rebuild")["coverage"]["ships"] == ["*.h"]
    baseline = (runner.cache / "baseline.json").read_bytes()
    with closing(sqlite3.connect(runner.cache / "evidence" / "evidence.sqlite")) as evidence:
        assert evidence.execute("SELECT digest FROM artifacts").fetchall() == []

    checkout(runner.work)
    status, summary = runner.run("pull_request", "7/merge", **given)
    assert (status, "1 already there" in summary) == (0, True)
    assert runner.report("check")["reused"] >= 1

    checkout(runner.work, more=STAMP)
    status, summary = runner.run("pull_request", "7/merge", upload="true", **given)
    assert (status, at_fault(runner.report("check"))) == (1, ["more.h"])
    assert [*runner.temp.glob("*/reports/check/*more*/*")]
    assert (runner.cache / "baseline.json").read_bytes() == baseline

    status, summary = runner.run("pull_request", "7/merge", command="exit 3")
    assert (status, "the build ended with status 3" in summary) == (2, True)


def test_the_template_rebuilds_a_tag(tmp_path):
    *_, audit = TEMPLATE["script"]
    variables = {
        "venv": str(Path(SHADERAUDIT).parents[1]),
        "GITHUB_ACTIONS": "",
        "CI_COMMIT_TAG": "v1",
        "CI_PROJECT_DIR": str(tmp_path / "game"),
        "AUDIT_COMMAND": f"make CC='{tool('clang')}'",
        "AUDIT_OPTIONS": "--diagnosis-seconds=0",
    }
    work = checkout(tmp_path / "game")

    done = subprocess.run(["bash", "-ec", audit], cwd=work, env=os.environ | variables)

    (junit,) = work.glob(TEMPLATE["artifacts"]["reports"]["junit"])
    assert (done.returncode, junit.name, (work / "blend.o").exists()) == (1, "rebuild.xml", False)
    assert at_fault(json.loads(junit.with_suffix(".json").read_text("utf-8"))) == ["stamp.h"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shipz x", "--shipz is no option of check or rebuild"),
        ("--runs many", "is not a whole number"),
        ("--ships 'bin", "no closing quotation"),
    ],
)
def test_a_wrong_option_is_refused_before_the_build_runs(tmp_path, options, message):
    done = shaderaudit("ci", "--options", options, "--", "touch", "built", cwd=tmp_path)
    assert (done.returncode, message in done.stderr, [*tmp_path.iterdir()]) == (2, True, [])
