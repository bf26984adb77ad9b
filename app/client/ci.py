"""Reads a CI system's variables: a job's branch, commit and run, and what started that run."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from app.inputs.job import Job


class Occasion(StrEnum):
    """What a CI run is for, which decides how `shaderaudit ci` audits the build."""

    CHANGE = "change"
    """A pull request, or any other run that must not set the baseline."""
    MAIN = "main"
    NIGHTLY = "nightly"
    RELEASE = "release"


def occasion(environment: Mapping[str, str]) -> Occasion:
    get = environment.get
    if get("GITHUB_ACTIONS"):
        event, is_tag = get("GITHUB_EVENT_NAME"), get("GITHUB_REF_TYPE") == "tag"
        # Other events, such as `pull_request_target`, name the default branch for another's code.
        is_own = event in ("push", "workflow_dispatch")
        default = (
            _github_event(get("GITHUB_EVENT_PATH")).get("repository", {}).get("default_branch")
        )
        is_main = is_own and default and get("GITHUB_REF_NAME") == default
    else:
        event, is_tag = get("CI_PIPELINE_SOURCE"), bool(get("CI_COMMIT_TAG"))
        is_main = get("CI_COMMIT_BRANCH") and get("CI_COMMIT_BRANCH") == get("CI_DEFAULT_BRANCH")
    if is_tag:
        return Occasion.RELEASE
    if event == "schedule":
        return Occasion.NIGHTLY
    return Occasion.MAIN if is_main else Occasion.CHANGE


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
        heads = get("GITHUB_HEAD_REF"), get("GITHUB_BASE_REF")
        source = _github_source(get("GITHUB_EVENT_PATH"))
        found = {
            # For a pull request, GITHUB_REF_NAME is `17/merge`.
            "branch": _proposed(*heads, source, get("GITHUB_REPOSITORY")) or get("GITHUB_REF_NAME"),
            "commit": get("GITHUB_SHA"),
            "ci_url": "{}/{}/actions/runs/{}".format(*run) if all(run) else None,
        }
    elif get("GITLAB_CI"):
        facts = "SOURCE_BRANCH_NAME", "TARGET_BRANCH_NAME", "SOURCE_PROJECT_PATH", "PROJECT_PATH"
        proposed = _proposed(*(get(f"CI_MERGE_REQUEST_{fact}") for fact in facts))
        found = {
            "branch": proposed or get("CI_COMMIT_REF_NAME"),
            "commit": get("CI_COMMIT_SHA"),
            "ci_url": get("CI_JOB_URL") or get("CI_PIPELINE_URL"),
        }
    found["branch"] = found.get("branch") or _git(root, "symbolic-ref", "--short", "HEAD")
    found["commit"] = found.get("commit") or _git(root, "rev-parse", "--verify", "HEAD")
    return {key: value for key, value in found.items() if value}


def _proposed(
    head: str | None, base: str | None, source: str | None, target: str | None
) -> str | None:
    """Names a merge request's branch. A fork's `main` must never become the project's baseline.

    No branch of git has a colon in its name, so the name that a fork's gets is nobody else's.
    """
    is_fork = source and source != target
    if head and (is_fork or head == base):
        return f"{source if is_fork else 'fork'}:{head}"
    return head


def _github_source(event: str | None) -> str | None:
    """Names the repository that a pull request comes from, which no variable does."""
    try:
        repository = _github_event(event)["pull_request"]["head"]["repo"]
        return str(repository["full_name"]) if repository else "fork"
    except (KeyError, TypeError):
        return None


def _github_event(path: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(Path(path or "").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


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
