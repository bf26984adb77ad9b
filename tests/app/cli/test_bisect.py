import json
import shutil
from pathlib import Path

import pytest

from tests.support.tools import PAIRS, llvm_versions, newest, shaderaudit, tool

pytestmark = pytest.mark.slow

COMMAND = ("clang-16", "-c", "-flto=thin", "versions.c")


def cured():
    """Names a clang without the fault. The plain `clang` may be an old one."""
    return Path(newest("clang")).name


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Holds versions.c, and its bundle."""
    tool("clang-16")
    folder = tmp_path_factory.mktemp("bisect")
    shutil.copy(PAIRS / "clang-symver-order" / "versions.c", folder)
    shaderaudit("check", "--runs=16", "--save=found", "--", *COMMAND, cwd=folder)
    next(folder.glob("found/*/bundle.zip")).rename(folder / "bundle.zip")
    return folder


def test_the_end_of_a_real_fault_is_found(project):
    faulty = [f"clang-{n}" for n in llvm_versions() if n <= 16]
    clean = [f"clang-{n}" for n in llvm_versions() if n >= 19]
    done = shaderaudit("bisect", "--format=json", *faulty, *clean, "--", *COMMAND, cwd=project)
    found = json.loads(done.stdout)
    assert (done.returncode, found["boundary"]) == (0, ["clang-16", clean[0]])
    before, after = found["toolchains"][len(faulty) - 1 : len(faulty) + 1]
    assert (before["verdict"], after["verdict"]) == ("nondeterministic", "reproducible")
    assert after["run_count"] >= found["clean_runs"]


def test_a_bundle_is_bisected_in_the_order_given(project):
    done = shaderaudit("bisect", cured(), "opt-16", "clang-16", "bundle.zip", cwd=project)
    assert f"The fault comes between {cured()} and clang-16." in done.stdout
    assert "passed over" in done.stdout
    assert "runs miss it less than once in 1,000" in done.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["clang-16", "bundle.zip"], "give two toolchains or more"),
        (["clang-16", "clang"], "give one bundle, or one command"),
        (["clang-16", "clang-99", "bundle.zip"], "unknown toolchain 'clang-99'"),
    ],
)
def test_a_mistake_is_named(project, args, message):
    done = shaderaudit("bisect", *args, cwd=project)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("toolchain", "status"), [("clang-16", 1), (None, 0), ("opt-16", 125), ("./unbuilt", 125)]
)
def test_replay_gives_git_its_statuses(project, toolchain, status):
    runs = f"--runs={8 if status == 0 else 64}"
    args = "--git-bisect", runs, "--toolchain", toolchain or cured(), "bundle.zip"
    assert shaderaudit("replay", *args, cwd=project).returncode == status


def test_check_gives_git_its_statuses_and_makes_more_runs(project):
    done = shaderaudit("check", "--git-bisect", "--format=json", "--", *COMMAND, cwd=project)
    assert (done.returncode, len(json.loads(done.stdout)["builds"][0]["runs"])) == (1, 32)
    broken = shaderaudit(
        "check", "--git-bisect", "--runs=2", "--", *COMMAND, "-fnonsense", cwd=project
    )
    assert broken.returncode == 125
