import subprocess

from app.client.ci import provenance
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


def test_outside_ci_git_is_asked_and_may_know_nothing(tmp_path):
    assert provenance({}, tmp_path) == {}
    git = [tool("git"), "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-qb", "release/2"], check=True)
    subprocess.run([*git, "commit", "-qm", "Start", "--allow-empty", "--no-gpg-sign"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert provenance({}, tmp_path) == {"branch": "release/2", "commit": commit}
