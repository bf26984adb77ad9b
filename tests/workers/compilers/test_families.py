import re
import subprocess
import sys

from tests.support.tools import ROOT
from workers.compilers.families import FAMILIES


def test_nothing_outside_the_package_picks_out_a_family():
    modules = {type(family).__module__ for family in FAMILIES.values() if not family.opaque}
    names = "|".join(map(re.escape, FAMILIES))
    picks = re.compile(
        rf"""{"|".join(modules)}|FAMILIES\[["']|family(\.name)? (is|==|!=|in) \(?["']({names})"""
    )
    files = [*(ROOT / "app").rglob("*.py"), *(ROOT / "workers").rglob("*.py")]
    outside = [file for file in files if file.parent.name != "compilers"]
    assert picks.search((ROOT / "workers/compilers/families.py").read_text())
    assert [file for file in outside if picks.search(file.read_text())] == []


def test_the_model_and_the_executor_interface_import_without_posix():
    program = """
import os, pkgutil, importlib, signal, sys, subprocess, tempfile
for name in "fcntl resource pwd grp".split():
    sys.modules[name] = None
del os.fork, os.getuid, os.sched_getaffinity, signal.SIGXFSZ, signal.SIGKILL
import workers.model, workers.executors.executor, workers.audit.runner
for module in pkgutil.iter_modules(workers.model.__path__, "workers.model."):
    importlib.import_module(module.name)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
