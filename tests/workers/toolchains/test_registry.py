import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.projects import write
from tests.support.tools import dxc_library, newest, shaderaudit, tool
from workers.errors import ToolchainError
from workers.toolchains import registry


def script(path, body="echo version 1.2"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def digest(path):
    return registry.from_path("x", path).identity().digest


def test_a_plain_name_falls_back_to_the_newest_release_on_path(tmp_path, monkeypatch):
    for name in ("clang-9", "clang-16", "clang-tidy", "opt", "opt-22"):
        script(tmp_path / "bin" / name)
    monkeypatch.setenv("PATH", f"{tmp_path}/absent:{tmp_path}/bin")
    found = {name: each.path.name for name, each in registry.load_toolchains().items()}
    assert found == {
        **{name: name for name in ("clang-9", "clang-16", "opt", "opt-22")},
        "clang": "clang-16",
        "dxc": dxc_library().name,
    }


def test_dxc_is_the_added_one_then_on_path_then_in_the_vulkan_sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path / "sdk"))
    for folder in ("sdk/bin", "bin"):
        path = script(tmp_path / folder / "dxc")
        assert registry.load_toolchains()["dxc"].path == path
    registry.add("dxc", dxc_library())
    assert registry.load_toolchains()["dxc"].library
    registry.remove("dxc")
    assert registry.load_toolchains()["dxc"].path == path
    assert dxc_library().exists()


def test_neither_a_compiler_cache_nor_the_working_directory_gives_a_compiler(tmp_path, monkeypatch):
    (tmp_path / "clang").symlink_to(script(tmp_path / "tools" / "ccache"))
    monkeypatch.chdir(script(tmp_path / "project" / "opt").parent)
    monkeypatch.setenv("PATH", f"{tmp_path}:.:")
    assert not {"clang", "opt"} & registry.load_toolchains().keys()


@pytest.mark.slow
def test_clang_keeps_the_meaning_of_its_name_and_shows_its_headers(tmp_path):
    toolchain = registry.from_path("clang++", newest("clang++"))
    (tmp_path / "x.c").write_text("#include <stddef.h>\n#include <stdio.h>\nnamespace cpp {}")
    command = [toolchain.path, "-w", "-fsyntax-only", "-H", "x.c"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    headers = [os.path.normpath(line.split()[1]) for line in said.stderr.splitlines()]
    mounts = toolchain.mounts()
    assert len(headers) > 2
    assert all(any(map(Path(header).is_relative_to, mounts)) for header in headers)
    assert not any(Path("/usr/include/stdio.h").is_relative_to(f) for f in toolchain.headers())
    assert "clang version" in toolchain.identity().version


def test_identity_follows_the_library_and_not_the_version_or_the_place(tmp_path):
    dxc = script(tmp_path / "a" / "bin" / "dxc", f"echo >> {tmp_path}/asked; echo dxc 1.9")
    library = tmp_path / "a" / "lib" / "libdxcompiler.so"
    library.parent.mkdir()
    library.write_bytes(b"before")
    before = digest(dxc)
    (tmp_path / "asked").write_text("")
    assert digest(dxc) == before
    assert (tmp_path / "asked").read_text() == "", "the second answer comes from the cache"
    assert digest(shutil.copytree(tmp_path / "a", tmp_path / "b")) == before

    times = library.stat()
    library.write_bytes(b"after!")
    os.utime(library, ns=(times.st_atime_ns, times.st_mtime_ns))
    patched = digest(dxc)
    library.with_name("libdxil.so").write_bytes(b"validator")
    assert len({before, patched, digest(dxc)}) == 3


def test_identity_follows_its_own_headers_and_configuration_but_not_the_systems(tmp_path):
    said = (
        f"InstalledDir: {tmp_path}/bin\n clang -resource-dir {tmp_path}/own -x c\n"
        f"#include <...> search starts here:\n {tmp_path}/system\nEnd of search list."
    )
    clang = script(tmp_path / "bin" / "clang", f"echo '{said}'")
    write(tmp_path, {"own/include/a.h": "", "system/a.h": ""})
    digests = [digest(clang)]
    write(tmp_path, {"system/unrelated.h": "int a;"})
    assert digest(clang) == digests[0]
    for name, text in [
        ("own/include/sub/x.h", "int a;"),
        ("own/include/sub/x.h", "int ab;"),
        ("etc/more.cfg", "-O1"),
        ("bin/clang.cfg", "# Ours\n@../etc/more.cfg"),
        ("etc/more.cfg", "-O2"),
    ]:
        write(tmp_path, {name: text})
        digests.append(digest(clang))
    assert len(set(digests)) == 5
    assert digests[2] == digests[3], "nothing includes that file yet"
    assert tmp_path / "system" in registry.from_path("clang", clang).mounts()


def test_a_compiler_that_needs_a_newer_glibc_says_so(tmp_path):
    program = Path(tool("true")).read_bytes()
    newer = script(tmp_path / "dxc")
    newer.write_bytes(program.replace(b"GLIBC_2.3\0", b"GLIBC_9.9\0"))
    with pytest.raises(ToolchainError, match=r"needs glibc 9\.9, .* this machine's \(glibc 2"):
        registry.add("new", newer)
    assert "new" not in registry.load_toolchains()


@pytest.mark.slow
def test_the_command_adds_lists_and_removes(tmp_path):
    def listed():
        done = shaderaudit("toolchain", "list", "--format", "json", env={"PATH": str(tmp_path)})
        return {row["name"]: row for row in json.loads(done.stdout)["toolchains"]}

    packer = script(tmp_path / "é d" / "pack.sh")
    added = shaderaudit("toolchain", "add", "engine", dxc_library())
    assert shaderaudit("toolchain", "add", "pack", "é d/pack.sh", cwd=tmp_path).returncode == 0
    packer.unlink()
    rows = listed()
    assert rows["engine"]["version"].startswith("libdxcompiler 1.8.0.4597")
    assert rows["engine"]["digest"][:12] in added.stdout
    assert (rows["pack"]["family"], rows["pack"]["digest"]) == ("other", None)
    assert str(packer) in rows["pack"]["error"]
    assert shaderaudit("toolchain", "remove", "pack").returncode == 0
    again = shaderaudit("toolchain", "remove", "pack")
    assert (again.returncode, "added: engine" in again.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("../up", "dxc", "cannot be a name"),
        ("x", "absent", "no compiler at"),
        ("x", "dxc.exe", "for Windows"),
        ("x", "plain", "not executable"),
        ("x", "libdxcompiler.so", "does not run"),
        ("x", "opt", "does not run: broken"),
    ],
)
def test_what_cannot_run_is_not_added(tmp_path, name, file, message):
    for each in ("dxc", "dxc.exe", "libdxcompiler.so", "opt"):
        script(tmp_path / each, "echo broken; exit 1")
    (tmp_path / "plain").touch()
    with pytest.raises(ToolchainError, match=message):
        registry.add(name, tmp_path / file)
    assert name not in registry.load_toolchains()


@pytest.mark.parametrize("cache", ["ccache", "buildcache", "gomacc"])
def test_a_cache_that_poses_as_a_compiler_is_refused(tmp_path, cache):
    (tmp_path / cache).touch(0o755)
    (tmp_path / "clang").symlink_to(cache)
    with pytest.raises(ToolchainError, match="name the compiler behind it"):
        registry.from_path("clang", tmp_path / "clang")
