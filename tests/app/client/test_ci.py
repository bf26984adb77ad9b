import json
import subprocess

import pytest

from app.client.ci import occasion, provenance
from tests.support.tools import tool


def test_a_github_pull_request_gives_its_own_branch(tmp_path):
    environment = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_HEAD_REF": "faster-bloom",
        "GITHUB_REF_NAME": "17/merge",
        "GITHUB_SHA": "4f2a9c1",
        "GITHUB_SERVER_URL": "https://github.example",
        "GITHUB_REPOSITORY": "studio/game",
        "GITHUB_RUN_ID": "8",
    }
    assert provenance(environment, tmp_path) == {
        "branch": "faster-bloom",
        "commit": "4f2a9c1",
        "ci_url": "https://github.example/studio/game/actions/runs/8",
    }
    assert provenance(environment | {"GITHUB_HEAD_REF": ""}, tmp_path)["branch"] == "17/merge"


def test_gitlab_gives_its_branch_commit_and_job(tmp_path):
    environment = {
        "GITLAB_CI": "true",
        "CI_COMMIT_REF_NAME": "main",
        "CI_COMMIT_SHA": "4f2a9c1",
        "CI_JOB_URL": "https://gitlab.example/game/-/jobs/8",
    }
    assert [*provenance(environment, tmp_path).values()] == [*environment.values()][1:]


@pytest.mark.parametrize(
    ("head", "source", "branch"),
    [
        ("main", "eve/game", "eve/game:main"),
        ("release", "eve/game", "eve/game:release"),
        ("main", None, "fork:main"),
        ("release", "studio/game", "release"),
    ],
)
def test_a_forks_branch_is_never_taken_for_the_projects(tmp_path, head, source, branch):
    event = tmp_path / "event.json"
    if source:
        event.write_text(json.dumps({"pull_request": {"head": {"repo": {"full_name": source}}}}))
    github = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_HEAD_REF": head,
        "GITHUB_BASE_REF": "main",
        "GITHUB_REPOSITORY": "studio/game",
        "GITHUB_EVENT_PATH": str(event),
    }
    gitlab = {
        "GITLAB_CI": "true",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": head,
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        "CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": source or "",
        "CI_MERGE_REQUEST_PROJECT_PATH": "studio/game",
    }
    assert [provenance(each, tmp_path)["branch"] for each in (github, gitlab)] == [branch] * 2


def test_outside_ci_git_is_asked_and_may_know_nothing(tmp_path):
    assert provenance({}, tmp_path) == {}
    git = [tool("git"), "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-qb", "release/2"], check=True)
    subprocess.run([*git, "commit", "-qm", "Start", "--allow-empty", "--no-gpg-sign"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert provenance({}, tmp_path) == {"branch": "release/2", "commit": commit}


@pytest.mark.parametrize(
    ("event", "kind", "name", "expected"),
    [
        ("pull_request", "branch", "17/merge", "change"),
        ("pull_request_target", "branch", "main", "change"),
        ("merge_group", "branch", "gh-readonly-queue/main/pr-17", "change"),
        ("push", "branch", "feature", "change"),
        ("push", "branch", "main", "main"),
        ("push", "tag", "main", "release"),
        ("release", "tag", "v1", "release"),
        ("schedule", "branch", "main", "nightly"),
    ],
)
def test_only_the_default_branchs_own_runs_set_the_baseline(tmp_path, event, kind, name, expected):
    (tmp_path / "event.json").write_text('{"repository": {"default_branch": "main"}}')
    environment = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_NAME": event,
        "GITHUB_REF_TYPE": kind,
        "GITHUB_REF_NAME": name,
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
    }
    assert occasion(environment) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "change"),
        ({"CI_PIPELINE_SOURCE": "merge_request_event", "CI_DEFAULT_BRANCH": "main"}, "change"),
        ({"CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main"}, "main"),
        ({"CI_PIPELINE_SOURCE": "schedule", "CI_COMMIT_BRANCH": "main"}, "nightly"),
        ({"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_TAG": "v1"}, "release"),
    ],
)
def test_gitlab_tells_the_occasion_too(variables, expected):
    assert occasion(variables) == expected
