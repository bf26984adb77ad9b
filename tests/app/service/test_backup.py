import hashlib
import sqlite3
from contextlib import closing

import pytest

from tests.support.servers import Stack
from tests.support.tools import shaderaudit


def compare(stack, content):
    answer = stack.client().post("/api/v1/comparisons", files={"a": content, "b": b"other"})
    return f"/api/v1/comparisons/{answer.json()['id']}"


def test_a_backup_of_a_running_service_is_restored_over_a_stale_log(tmp_path):
    file = tmp_path / "before the move.tar"
    with Stack(tmp_path, embedded=False) as stack:
        kept = compare(stack, b"kept")
        assert "2 stored files" in shaderaudit("backup", file, env=stack.env).stdout
        assert file.stat().st_mode & 0o077 == 0
        later = compare(stack, b"later")
        assert "stop it first" in shaderaudit("restore", file, env=stack.env).stderr
        stack.database.engine.dispose()
        stack.api.kill()
        assert (stack.home / "shaderaudit.sqlite-wal").stat().st_size
        for stored in stack.home.glob("blobs/1/*/*"):
            stored.unlink()

        restored = shaderaudit("restore", file, env=stack.env)
        assert restored.returncode == 0, restored.stderr
        stack.start()
        assert [stack.client().get(route).status_code for route in (kept, later)] == [200, 404]
        digest = hashlib.sha256(b"kept").hexdigest()
        assert stack.client().get(f"/api/v1/artifacts/{digest}").content == b"kept"
    with closing(sqlite3.connect(stack.home / restored.stdout.split()[-1].rstrip("."))) as aside:
        assert aside.execute("SELECT count(*) FROM comparisons").fetchone() == (2,)


@pytest.mark.slow
def test_a_damaged_backup_changes_nothing(tmp_path):
    env, file = {"SHADERAUDIT_HOME": str(tmp_path / "home")}, tmp_path / "backup.tar"
    assert "there is no database" in shaderaudit("backup", file, env=env).stderr
    shaderaudit("migrate", env=env, check=True)
    shaderaudit("backup", file, env=env, check=True)
    whole, database = file.read_bytes(), tmp_path / "home" / "shaderaudit.sqlite"
    before = database.stat().st_ino
    for damaged in (b"text", whole[:9000], whole[:9000] + bytes([7] * 9000) + whole[18000:]):
        file.write_bytes(damaged)
        done = shaderaudit("restore", file, env=env)
        assert (done.returncode, "not a whole backup" in done.stderr) == (2, True), done.stderr
    assert database.stat().st_ino == before
