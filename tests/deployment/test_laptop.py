"""A machine that only runs the client's commands never loads the server's libraries."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.tools import EXAMPLES, PAIRS, dxc_library

pytestmark = pytest.mark.slow

SERVERS = {
    *("alembic", "celery", "fastapi", "kombu", "obstore", "prometheus_client", "psycopg"),
    *("redis", "sqlalchemy", "starlette", "uvicorn"),
}
# It tells at the end, so that an import inside a function counts too.
TELLING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from app.cli import main
main()
"""
BUILD = ("--format=json", "--report=report.html", "--", "dxc", "-T", "ps_6_0", "tonemap.hlsl")


@pytest.fixture
def run(tmp_path):
    """Runs a command, holds it to the rule, and gives its JSON."""
    (tmp_path / "tonemap.hlsl").write_bytes((EXAMPLES / "tonemap.hlsl").read_bytes())

    def run(*args, **env):
        words = [sys.executable, "-P", "-c", TELLING, *args]
        options = {"cwd": tmp_path, "env": os.environ | env}
        done = subprocess.run(words, capture_output=True, text=True, **options)
        assert done.returncode in (0, 1), done.stderr
        loaded = set(done.stderr.splitlines()[-1].split())
        assert "app.cli" in loaded
        assert not loaded & SERVERS
        return json.loads(done.stdout)

    return run


def test_diff(run):
    sides = sorted((PAIRS / "dxil-debug-permuted").glob("[ab].*"))

    assert run("diff", "--format=json", "--report=report.html", *sides)["impact"] == "debug"


def test_check(run):
    dxc_library()

    assert run("check", "--evidence=kept", *BUILD)["passed"]


def test_submit(run, sqlite_service):
    dxc_library()
    settings = {"SHADERAUDIT_URL": sqlite_service.url, "SHADERAUDIT_TOKEN": sqlite_service.token()}

    assert run("submit", "--reuse", *BUILD, **settings)["passed"]
