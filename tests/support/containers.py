"""Real Podman with a store of its own, and images made on the spot: nothing is pulled."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.tools import tool

# runc, because crun refuses some kernels' cgroups. Limits, because Podman's can exceed ours.
_ENGINE = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{folder}/tmp"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""
_STORAGE = """
[storage]
driver = "{driver}"
graphroot = "{folder}/images"
rootless_storage_path = "{folder}/images"
runroot = "{folder}/run"
"""


def output_of(*command, **options):
    """What a command prints. If it fails, so does the test, with all that it said."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-8000:]}\n{done.stderr[-8000:]}"
    return done.stdout


def podman(*args, **options):
    return output_of(tool("podman"), *args, **options)


def containers():
    """The ids of all containers, running or not."""
    return podman("ps", "--all", "--quiet").split()


@contextmanager
def own_podman(driver="vfs"):
    """Points `podman`, here and in children, at an empty store. Gives the folder that holds it."""
    tool("podman"), tool("runc")
    # Not under pytest's folder: Podman refuses a path of more than 50 characters.
    folder = Path(tempfile.mkdtemp(prefix="podman-", dir="/tmp"))
    with pytest.MonkeyPatch.context() as patch:
        for name, text in (("CONTAINERS_CONF", _ENGINE), ("CONTAINERS_STORAGE_CONF", _STORAGE)):
            (folder / name).write_text(text.format(folder=folder, driver=driver))
            patch.setenv(name, str(folder / name))
        try:
            yield folder
        finally:
            podman("rm", "--all", "--force", "--time=0")
            podman("rmi", "--all", "--force")
            if os.path.ismount(folder / "images" / driver):
                output_of("umount", folder / "images" / driver)
            shutil.rmtree(folder, ignore_errors=True)


def import_image(name, files):
    """An image of {path inside: a file of this machine}."""
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        with tarfile.open(archive.name, "w", dereference=True) as tar:
            for inside, source in files.items():
                tar.add(source, str(inside))
        podman("import", archive.name, name)
    return name
