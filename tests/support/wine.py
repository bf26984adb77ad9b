"""Runs the Windows that scripts/setup_windows.sh makes, under Wine."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.tools import ROOT, tool

TOP = ROOT / ".venv" / "windows"
PYTHON = TOP / "python" / "python.exe"


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class Windows:
    """A user's session, with a folder to work in and settings and temporary files of its own."""

    def __init__(self, top):
        assert PYTHON.exists(), "run `make test-windows`"
        self.folder, self.temporary = Path(top, "Jeu vidéo"), Path(top, "temp")
        self.folder.mkdir()
        self.temporary.mkdir()
        self.env = {
            **os.environ,
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(TOP / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree=;mshtml=",
            "WINEPATH": on_windows(TOP / "tools"),
            "WindowsSdkDir": on_windows(TOP / "absent"),
            "VULKAN_SDK": on_windows(Path(top, "vulkan")),
            "SHADERAUDIT_HOME": on_windows(Path(top, "home")),
        }
        Path(top, "vulkan").mkdir()
        Path(top, "vulkan", "Bin").symlink_to(TOP / "dxc")

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )

    def python(self, code, *args, **env):
        # Wine sets TEMP itself, and gives programs no standard files but pipes.
        start = f"import os; os.environ['TMPDIR'] = {on_windows(self.temporary)!r}\n"
        return subprocess.run(
            [tool("wine"), PYTHON, "-P", "-c", start + code, *map(str, args)],
            cwd=self.folder,
            env=self.env | env,
            input=b"",
            capture_output=True,
        )

    def shaderaudit(self, *args, status=0, **env):
        """Gives what it printed, which must be UTF-8."""
        done = self.python("from app.cli import main; main()", *args, **env)
        out, errors = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status and "Traceback" not in errors, out + errors
        assert not [*self.temporary.iterdir()]
        return out, errors

    def report(self, command, *args, **options):
        return json.loads(self.shaderaudit(command, "--format=json", *args, **options)[0])
