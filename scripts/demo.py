"""`make demo`: rebuilds examples/game, then starts the service and audits examples/ through it."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workers.executors.choose import choose_executor
from workers.toolchains.registry import load_toolchains

ROOT = Path(__file__).resolve().parents[1]
SHADERAUDIT = str(Path(sys.executable).with_name("shaderaudit"))
HOME = Path(".demo").absolute()
SECONDS_TO_START = 120
SECONDS_TO_FINISH = 600

CLOSING = """
The service did its job. Builds that came out differently from run to run: {found}.
The links above ended with it. To see this job on the dashboard, start it again:

    {serve}

then open {page} and sign in with the token in {token}
"""


def main() -> None:
    for name in [n for n in os.environ if n.startswith("SHADERAUDIT_")]:
        if name != "SHADERAUDIT_SANDBOX":  # The rest may point at a real service.
            del os.environ[name]
    os.environ["SHADERAUDIT_HOME"] = str(HOME)
    if "dxc" not in load_toolchains():
        sys.exit("demo: its copy of DXC is for x86-64 Linux. Put a dxc on PATH, and try again.")
    if not (sandbox := choose_executor(required=False)).isolated:
        say(f"Setting SHADERAUDIT_SANDBOX=none. {sandbox.warning}")
    os.environ["SHADERAUDIT_SANDBOX"] = sandbox.name

    if sandbox.isolated:
        rebuild()
    else:
        say("Leaving out `shaderaudit rebuild`, which needs a sandbox.")

    token = HOME / "token"
    with service() as url:
        if not token.exists():
            create = [SHADERAUDIT, "token", "create", "--project", "demo"]
            token.write_bytes(subprocess.run(create, stdout=subprocess.PIPE, check=True).stdout)
        say(f"The service is at {url} (sandbox: {sandbox.name}). Submitting examples/.")
        report = submit(url, token.read_text().strip())

    found = [build["name"] for build in report["builds"] if build["verdict"] == "nondeterministic"]
    settings = [f"SHADERAUDIT_HOME={HOME.name}"]
    if not sandbox.isolated:
        settings.append("SHADERAUDIT_SANDBOX=none")
    closing = CLOSING.format(
        found=", ".join(found) or "none",
        serve=shlex.join([*settings, os.path.relpath(SHADERAUDIT), "serve"]),
        page=f"http://127.0.0.1:8000/jobs/{report['id']}",
        token=os.path.relpath(token),
    )
    print(closing, end="")


def say(text: str) -> None:
    print(f"demo: {text}", file=sys.stderr, flush=True)


def rebuild() -> None:
    """Prints the report of the example game, whose two faults give status 1."""
    say("In examples/game: shaderaudit rebuild -- make -B")
    # The cooker needs this Python, which has the demo's copy of DXC.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [SHADERAUDIT, "rebuild", "--", "make", "-B"]
    if subprocess.call(command, cwd=ROOT / "examples/game", env={**os.environ, "PATH": path}) > 1:
        sys.exit("demo: `shaderaudit rebuild` did not succeed.")
    print(flush=True)


@contextmanager
def service() -> Iterator[str]:
    """`shaderaudit serve` on a free port, and its URL."""
    HOME.mkdir(mode=0o700, exist_ok=True)
    log = HOME / "serve.log"
    with log.open("w") as file:
        server = subprocess.Popen([SHADERAUDIT, "serve", "--port", "0"], stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + SECONDS_TO_START
        while not (ready := re.search(r"is at (\S+),.*worker ready", log.read_text(), re.DOTALL)):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"demo: the service did not start.\n{log.read_text()}")
            time.sleep(0.1)
        yield ready[1]
    finally:
        server.terminate()
        server.wait()


def submit(url: str, token: str) -> Any:
    """Prints the report, and gives it as data. Status 1, differences found, is no trouble here."""
    saved = HOME / "report.json"
    saved.unlink(missing_ok=True)
    options = ["--report", f"json={saved}", "--wait-timeout", str(SECONDS_TO_FINISH)]
    status = subprocess.call(
        [SHADERAUDIT, "submit", *options, "shaderaudit.toml"],
        cwd=ROOT / "examples",
        env={**os.environ, "SHADERAUDIT_URL": url, "SHADERAUDIT_TOKEN": token},
    )
    if status not in (0, 1) or not saved.exists():
        sys.exit(f"demo: the job did not succeed. The service's log is {HOME / 'serve.log'}")
    return json.loads(saved.read_bytes())


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
