"""The container executors, Podman and Docker. Neither ever pulls an image."""

import csv
import io
import os
import shutil
import subprocess
import tarfile
from functools import cached_property

from workers.executors.executor import SandboxError
from workers.executors.linux.executor import LinuxExecutor
from workers.executors.linux.layout import Mount, SandboxLayout

_EMPTY_IMAGE = "localhost/shaderaudit-empty:1"
_SECONDS = 60

_OPTIONS = (
    # The engine closes the agent's stdin when its client goes, so this outlives no worker.
    "--rm",
    "--interactive",
    "--init=false",
    "--entrypoint=",
    "--workdir=/",
    "--pull=never",
    "--no-healthcheck",
    # A log would keep a copy of every output.
    "--log-driver=none",
    "--label=shaderaudit",
    "--network=none",
    # A namespace of its own, without /dev/shm.
    "--ipc=none",
    "--read-only",
    # Only root may be able to read the agent, so it is the agent that steps down.
    "--user=0:0",
    "--cap-drop=ALL",
    "--cap-add=SETUID",
    "--cap-add=SETGID",
    "--security-opt=no-new-privileges",
    # Under SELinux the alternative is to relabel the host's compilers.
    "--security-opt=label=disable",
    # An engine's defaults can be more than it may grant. The agent lowers these further.
    "--ulimit=nofile=4096:4096",
    "--ulimit=nproc=4096:4096",
)


class _Engine(LinuxExecutor):
    runs_images = True
    _own_options: tuple[str, ...] = ()
    _tmpfs_options = "rw,exec,nosuid,nodev,mode=0777"

    def __init__(self) -> None:
        program = shutil.which(self.name)
        if program is None:
            raise SandboxError(f"{self.name} is not on PATH")
        self._program = program

    def prefix(self, layout: SandboxLayout) -> list[str]:
        if ":" in layout.root:
            raise SandboxError(f"{self.name} cannot mount at {layout.root}, which holds a colon")
        writable = f"{self._tmpfs_options},size={2 * layout.limits.output}"
        return [
            *(self._program, "run", *_OPTIONS, *self._own_options),
            f"--hostname={layout.hostname}",
            *(f"--tmpfs={folder}:{writable}" for folder in ("/tmp", layout.root)),
            *map(_mount_option, layout.mounts),
            "--",
            layout.image or self._empty_image,
        ]

    def environment(self) -> dict[str, str]:
        return {k: v for k, v in os.environ.items() if not k.startswith("SHADERAUDIT_")}

    @cached_property
    def _empty_image(self) -> str:
        """For compilers of this machine, which are mounted with all that they need."""
        if self._call("image", "inspect", _EMPTY_IMAGE).returncode:
            made = self._call("import", "-", _EMPTY_IMAGE, stdin=_empty_root())
            if made.returncode:
                said = made.stderr.decode(errors="replace").strip()
                raise SandboxError(said.rpartition("\n")[2])
        return _EMPTY_IMAGE

    def _call(self, *words: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                [self._program, *words],
                input=stdin,
                capture_output=True,
                env=self.environment(),
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise SandboxError(f"{self.name} did not answer within {_SECONDS} s") from None


class Docker(_Engine):
    name = "docker"


class Podman(_Engine):
    name = "podman"
    # Each of these would add writable folders, or something of the host.
    _own_options = (
        "--read-only-tmpfs=false",
        "--image-volume=ignore",
        "--systemd=false",
        "--http-proxy=false",
        "--no-hosts",
    )
    # Podman would fill the new folder with what the image has there.
    _tmpfs_options = f"{_Engine._tmpfs_options},notmpcopyup"


def _mount_option(mount: Mount) -> str:
    """Engines read it as a line of CSV, which lets a path hold a comma or a colon."""
    line = io.StringIO()
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}", "readonly"]
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def _empty_root() -> bytes:
    folder = tarfile.TarInfo(".")
    folder.type, folder.mode = tarfile.DIRTYPE, 0o755
    return folder.tobuf() + bytes(2 * tarfile.BLOCKSIZE)
