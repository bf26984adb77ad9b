"""Follows the README and the guide in a copy of examples/game, as a reader would.

Each `$` line of a `console` block is run, and must print what the page shows. `sh` blocks are for
what needs another machine or another compiler, and test_pages.py checks only their options.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.tools import EXAMPLES, ROOT, SHADERAUDIT, dxc_library, tool

pytestmark = pytest.mark.slow

# The search is left out: it takes as long as it may, and its result depends on how far it got.
REDUCE = re.compile(r" reduce( --seconds \d+)?")
STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def steady(line):
    """Gives a line without what changes from run to run: counts, and which handle comes first."""
    return re.sub(r"\d+ (outputs|local values)|, such as .*", "", line).strip()


def is_among(line, printed):
    """A line that ends in `...` stands for any that starts the same."""
    if line.endswith("..."):
        return any(each.startswith(line.removesuffix("...").rstrip()) for each in printed)
    return not line or line in printed


@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_its_commands_print_what_it_shows(page, tmp_path):
    dxc_library(), tool("clang"), tool("make")
    folder = shutil.copytree(EXAMPLES / "game", tmp_path / "game")
    env = os.environ | {"PATH": f"{Path(SHADERAUDIT).parent}{os.pathsep}{os.environ['PATH']}"}
    text, ran = (ROOT / page).read_text("utf-8"), 0

    for name, content in re.findall(r"`(\S+)`:\n\n```toml\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(content)
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for command, shown in STEP.findall(block):
            words = ["bash", "-c", REDUCE.sub(" reduce --seconds 0", command)]
            done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
            said = done.stdout + done.stderr
            fails = bool(re.search("^(✗|Failed)", shown, re.MULTILINE))
            assert done.returncode == fails, f"{command}\n{said}"
            lines = shown.splitlines()[-1:] if REDUCE.search(command) else shown.splitlines()
            printed = [*map(steady, said.splitlines())]
            missing = [line for line in map(steady, lines) if not is_among(line, printed)]
            assert not missing, f"{command}\n{said}"
            ran += 1

    assert ran == text.count("\n$ ") > 0
