"""What `record` does where it cannot watch processes, which works the same on Linux."""

import sys

from app.inputs.catalog import Catalog
from app.recording.build_logs import record_build
from tests.support.tools import tool


def record(*command):
    recording = record_build(command, Catalog())
    return [log.name for log in recording.logs], recording


def test_ninja_gives_the_commands_of_what_it_built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b").mkdir()
    (tmp_path / "a.c").write_text("int a;")
    (tmp_path / "b/build.ninja").write_text(
        f"rule cc\n command = {tool('clang')} -c $in -o $out\n"
        "build a.o: cc ../a.c\nbuild unwanted.o: cc ../a.c\n"
    )
    logs, recording = record(tool("ninja"), "-C", "b", "a.o")

    [compile] = recording.builds
    assert logs == [".ninja_log"]
    assert compile["command"][1:] == ["-c", "../a.c", "-o", "a.o"]
    assert compile["directory"] == str(tmp_path / "b")


def test_only_the_tlogs_that_the_build_wrote_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (logs := tmp_path / "game/x64/game.tlog").mkdir(parents=True)
    (tmp_path / "game/game.vcxproj").touch()
    (source := tmp_path / "game/a.hlsl").touch()
    for log, name in ((logs / "old.command.1.tlog", "old"), (tmp_path / "draft", "new")):
        log.write_text(f"^{source}\r\n/T ps_6_0 /Fo {name}.cso {source}\r\n", "utf-16")
    build = f"import os; os.rename('draft', '{logs}/fxc.command.1.tlog')"
    read, recording = record(sys.executable, "-c", build)

    [compile] = recording.builds
    assert read == ["fxc.command.1.tlog"]
    assert compile["command"][1:] == ["/T", "ps_6_0", "/Fo", "new.cso", str(source)]
    assert compile["directory"] == str(tmp_path / "game")
