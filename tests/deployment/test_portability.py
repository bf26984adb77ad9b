"""`diff`, `inspect` and `submit` run on Windows, so they must do without what it lacks."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

from app.reports.forms import FORMS
from tests.support.tools import EXAMPLES, PAIRS, dxc_library, shaderaudit

pytestmark = pytest.mark.slow

# Portable libraries are imported first where they would themselves reach for these on Linux.
WITHOUT_POSIX = """
import asyncio, os, pathlib, select, shutil, signal, socket, subprocess, sys, tempfile
import platformdirs

for name in '''_posixsubprocess curses fcntl grp posix pty pwd readline resource syslog termios tty
               workers.executors'''.split():
    sys.modules[name] = None
for module, names in {
    os: '''fork getuid geteuid getgid setsid killpg uname sysconf confstr sched_getaffinity pread
           chown mkfifo statvfs getloadavg O_NOFOLLOW O_DIRECTORY O_CLOEXEC''',
    signal: "SIGKILL SIGHUP SIGPIPE SIGQUIT SIGALRM SIGUSR1 SIGWINCH alarm setitimer",
    select: "poll epoll",
}.items():
    for name in names.split():
        delattr(module, name)

# Windows starts processes in a way of its own, which cannot be had here.
os.cpu_count = lambda: 1

import types, workers.scratch
workers.scratch.sys = types.SimpleNamespace(platform="win32")

from app.cli import main
main()
"""


def without_posix(*args, **options):
    command = [sys.executable, "-P", "-c", WITHOUT_POSIX, *map(str, args)]
    # Without locks, the sweep for abandoned scratch folders must not see other processes' own.
    with TemporaryDirectory() as own:
        env = options.pop("env", os.environ) | {"TMPDIR": own}
        return subprocess.run(command, capture_output=True, text=True, env=env, **options)


@pytest.fixture
def sides(tmp_path):
    """Two folders that hold a differing pair of each format."""
    pairs = ["dxil-debug-permuted", "dxil-debug-pdb", "clang-build-path", "spirv-renumbered"]
    for side in "ab":
        (tmp_path / side).mkdir()
        for pair in pairs:
            [file] = (PAIRS / pair).glob(f"{side}.*")
            (tmp_path / side / f"{pair}{file.suffix}").write_bytes(file.read_bytes())
    return tmp_path / "a", tmp_path / "b"


@pytest.mark.parametrize("form", ["text", "json"])
def test_diff_and_inspect_say_the_same_without_posix(sides, form):
    for args in (["diff", *sides], ["inspect", *sorted(sides[0].iterdir())]):
        usual = shaderaudit(*args, "--format", form)
        done = without_posix(*args, "--format", form)

        assert done.returncode in (0, 1), done.stderr
        assert "clang-build-path" in done.stdout
        assert (done.returncode, done.stdout) == (usual.returncode, usual.stdout)


def test_submit_writes_every_form_of_report_without_posix(tmp_path, sqlite_service):
    dxc_library()
    files = {name: tmp_path / f"report{form.suffix}" for name, form in FORMS.items()}
    options = [f"--report={name}={file}" for name, file in files.items()]
    settings = {"SHADERAUDIT_URL": sqlite_service.url, "SHADERAUDIT_TOKEN": sqlite_service.token()}
    env = os.environ | settings
    done = without_posix("submit", *options, "--save", tmp_path / "out", cwd=EXAMPLES, env=env)

    assert done.returncode == 1, done.stderr
    for text in (
        done.stdout,
        *(file.read_text() for name, file in files.items() if name != "checksums"),
    ):
        assert "texture_array.hlsl" in text.replace("\\", "")
    assert any((tmp_path / "out").iterdir())
