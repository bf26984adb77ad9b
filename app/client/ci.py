"""Finds the branch, the commit and the CI run that a job belongs to."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from app.inputs.job import Job


def with_provenance(job: Job) -> Job:
    """Fills in the branch, the commit and the CI run, where the user has not given them."""
    found = provenance(os.environ, job.selection.root)
    unsaid = {key: value for key, value in found.items() if not getattr(job.options, key)}
    return replace(job, options=job.options.model_copy(update=unsaid))


def provenance(environment: Mapping[str, str], root: Path) -> dict[str, str]:
    """Values for the spec's `branch`, `commit` and `ci_url`, where they can be found."""
    found: dict[str, str | None] = {}
    get = environment.get
    if get("GITHUB_ACTIONS"):
        run = [get("GITHUB_SERVER_URL"), get("GITHUB_REPOSITORY"), get("GITHUB_RUN_ID")]
        found = {
            # For a pull request, GITHUB_REF_NAME is `17/merge`.
            "branch": get("GITHUB_HEAD_REF") or get("GITHUB_REF_NAME"),
            "commit": get("GITHUB_SHA"),
            "ci_url": "{}/{}/actions/runs/{}".format(*run) if all(run) else None,
        }
    elif get("GITLAB_CI"):
        found = {
            "branch": get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or get("CI_COMMIT_REF_NAME"),
            "commit": get("CI_COMMIT_SHA"),
            "ci_url": get("CI_JOB_URL") or get("CI_PIPELINE_URL"),
        }
    found["branch"] = found.get("branch") or _git(root, "symbolic-ref", "--short", "HEAD")
    found["commit"] = found.get("commit") or _git(root, "rev-parse", "--verify", "HEAD")
    return {key: value for key, value in found.items() if value}


def _git(root: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "-C", root, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
