"""The product as users install it: in an environment of its own, far from this checkout."""

import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.containers import output_of
from tests.support.servers import Server, free_port, until
from tests.support.tools import EXAMPLES, ROOT, lacking, newest, tool

pytestmark = pytest.mark.slow

PACKAGES = ("app", "bitcode", "workers", "migrations", "celery", "json")


@pytest.fixture
def project(tmp_path):
    """A user's project, with packages of the same names as ours that tell if they are imported."""
    folder = tmp_path / "my project"
    for name in PACKAGES:
        (folder / name).mkdir(parents=True)
        trap = f"open({str(tmp_path / 'imported')!r}, 'a').write(__name__); raise SystemExit(99)"
        (folder / name / "__init__.py").write_text(trap)
    shutil.copy(EXAMPLES / "blend.c", folder)
    return folder


def use(environment, project, home, **settings):
    """`serve`, `token`, `submit`, `check` and the dashboard, all from inside the project."""
    program, port = environment / "bin" / "shaderaudit", free_port()
    url = f"http://127.0.0.1:{port}"
    settings |= {"home": home, "url": url}
    env = os.environ | {f"SHADERAUDIT_{k.upper()}": str(v) for k, v in settings.items()}
    env.pop("PYTHONPATH", None)
    # With -g the folder is in the output, so there is a difference to explain and diagnose.
    clang = [newest("clang").rpartition("/")[2], "-g", "-c", "-emit-llvm", "blend.c"]

    def audit(command):
        words = [program, command, "--format=json", "--vary=path", "--", *clang]
        done = subprocess.run(words, cwd=project, env=env, capture_output=True, text=True)
        assert done.returncode == 1, done.stdout + done.stderr
        report = json.loads(done.stdout)
        [build] = report["builds"]
        assert build["comparison"]["impact"] == "debug"
        assert build["diagnosis"]["factors"] == ["path"]
        return report

    log = home.with_suffix(".log")
    server = Server([program, "serve", "--port", str(port)], log, cwd=project, env=env).start()
    try:
        audit("check")
        with httpx.Client(base_url=url, follow_redirects=True) as browser:
            until(lambda: server.process.poll() or browser.get("/readyz").is_success, "the API")
            token = output_of(program, "token", "create", "--project=game", cwd=project, env=env)
            env["SHADERAUDIT_TOKEN"] = token.strip()
            page = f"/jobs/{audit('submit')['id']}"
            html = browser.post("/sign-in", data={"token": token, "next": page}).text
            assert "blend.c" in html
            static = re.findall(r'"(/static/[^"]+)"', html)
            assert {browser.get(path).status_code for path in static} == {200}
    finally:
        server.stop()
        print(log.read_text())


@pytest.mark.timeout(600)
def test_it_works_installed_from_a_wheel_and_from_a_git_url(
    tmp_path, project, postgres, redis_server
):
    """One test, so that the dependencies are installed once."""
    if not (ROOT / ".git").exists():
        lacking("a git checkout")
    tool("git")
    environment = tmp_path / "environment"
    pip = [sys.executable, "-m", "pip", "--python", environment]
    install = [*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt"]
    output_of(sys.executable, "-m", "venv", "--without-pip", environment)
    output_of(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)

    output_of(*install, *tmp_path.glob("*.whl"))
    use(environment, project, tmp_path / "from-wheel")

    output_of(*pip, "uninstall", "--yes", "shaderaudit")
    assert not (environment / "bin" / "shaderaudit").exists()
    output_of(*install, f"git+{ROOT.as_uri()}")
    # Only these bring in the drivers, which must need nothing that just the tests install.
    servers = {"database_url": postgres.new_database(), "broker_url": redis_server.url}
    use(environment, project, tmp_path / "from-git", **servers)

    assert not (tmp_path / "imported").exists()
    # The traps are live: Python started carelessly in that folder springs one.
    assert subprocess.call([environment / "bin" / "python", "-c", "import app"], cwd=project) == 99
