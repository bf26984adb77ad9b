"""Job contexts for tests, with a toolchain whose sources are shell scripts."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from tests.support.tools import dxc_library, lacking, tool
from workers.audit.auditor import audit
from workers.audit.context import JobContext
from workers.executors.bubblewrap import Bubblewrap
from workers.executors.executor import SandboxError
from workers.executors.linux.layout import Mount
from workers.executors.oci import Podman
from workers.executors.unsandboxed import Unsandboxed
from workers.model.evidence import Assignment
from workers.model.request import AuditOptions, Build
from workers.sources.archive import FILE_TIME
from workers.toolchains.registry import from_path

SHELL = Path(__file__).with_name("run-script")
_NAMES = ("sh", "dxc", "clang", "llvm", "opt", "gls", "slangc", "spirv-opt", "gcc", "rustc")


class OrdinaryBubblewrap(Bubblewrap):
    """As an ordinary user gets it. Under root, an outer sandbox first puts the mounts in reach."""

    extra = ()

    def __init__(self):
        super().__init__()
        self._is_root = False

    def prefix(self, layout):
        outer = []
        if os.getuid() == 0:
            outer = [tool("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/mnt"]
            staged = [Mount(Path(f"/mnt/{n}"), m.target) for n, m in enumerate(layout.mounts)]
            for mount, stage in zip(layout.mounts, staged, strict=True):
                outer += ["--ro-bind", str(mount.source), str(stage.source)]
            outer += [tool("setpriv"), "--reuid=54321", "--regid=54321", "--clear-groups"]
            layout = replace(layout, mounts=tuple(staged))
        program, *words = super().prefix(layout)
        return [*outer, program, *self.extra, *words]


class BubblewrapWithoutMounts(OrdinaryBubblewrap):
    """The agent may not mount, as under AppArmor or in a container, and so copies the sources."""

    extra = ("--disable-userns",)


ISOLATING = [Bubblewrap, OrdinaryBubblewrap, BubblewrapWithoutMounts, Podman]
"""Each of these must pass the isolation tests."""


def with_backends(*more):
    """Runs a test that takes `backend` on every isolating backend, and on `more`."""
    return pytest.mark.parametrize("backend", [*ISOLATING, *more], ids=lambda b: b.__name__)


with_every_backend = with_backends(Unsandboxed)


@cache
def executor_of(backend):
    try:
        sandbox = backend()
        sandbox.check()
    except SandboxError as error:
        lacking(f"a working {backend.__name__} ({error})")
    return sandbox


class _Toolchains(dict):
    """Finds each when it is first named, so that a test lacks only the tools that it uses."""

    def __contains__(self, name):
        return super().__contains__(name) or name.startswith(_NAMES)

    def __missing__(self, name):
        return _toolchain(name)


@cache
def _toolchain(name):
    return from_path(
        name, SHELL if name == "sh" else dxc_library() if name == "dxc" else tool(name)
    )


def make_context(folder, files=None, backend=Bubblewrap, **fields):
    """`files` maps names to text, or to files to copy."""
    sources = folder / "sources"
    sources.mkdir(parents=True)
    for name, content in (files or {}).items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        data = content.read_bytes() if isinstance(content, Path) else content.encode()
        (sources / name).write_bytes(data)
    for path in (sources, *sources.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
        os.utime(path, (FILE_TIME, FILE_TIME))
    fields = {"tree": str(folder), "toolchains": _Toolchains(), **fields}
    return JobContext(
        sources, executor=executor_of(backend), artifacts=folder / "artifacts", **fields
    )


def script(text, output="out", **fields):
    """A build that runs `text` in bash. What it prints is its output."""
    return Build(name=text, steps=(("sh", f"{{ {text}\n}} > {output}", "-o", output),), **fields)


def command(*lines, **fields):
    return Build(name=lines[0], steps=tuple(tuple(line.split()) for line in lines), **fields)


def audit_all(context, builds, **options):
    return audit([Assignment(build=build) for build in builds], context, AuditOptions(**options))


def audit_one(context, build, *, up_to=0, earlier=None, witness=None, **options):
    assignment = Assignment(build=build, up_to=up_to, earlier=earlier, witness=witness)
    return audit([assignment], context, AuditOptions(**options))[0]
