import hashlib
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from app.attestation.signatures import PrivateKey
from app.cli import run
from tests.support.homes import Home
from tests.support.servers import Stack
from tests.support.tools import shaderaudit
from workers.errors import TroubleError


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


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A stopped service with three stored files. Its backup goes in the current folder."""
    monkeypatch.chdir(tmp_path)
    return Home(tmp_path / "home", monkeypatch)


def test_a_backup_with_a_damaged_database_changes_nothing(home):
    run(["backup", "b.tar"])
    whole, before = Path("b.tar").read_bytes(), home.database.stat().st_ino
    scribbled = whole[:9000] + bytes([7] * 9000) + whole[18000:]
    # SQLite's own check does not notice the last of these.
    for damaged in (b"text", whole[:9000], scribbled, whole.replace(b"nightly", b"knightl")):
        Path("b.tar").write_bytes(damaged)
        with pytest.raises(TroubleError, match="not a whole backup"):
            run(["restore", "b.tar"])
    assert home.database.stat().st_ino == before


def test_a_backup_that_lacks_files_fails_and_spares_the_last_whole_one(home):
    run(["backup", "b.tar"])
    whole = Path("b.tar").read_bytes()
    damaged, absent, sound = home.files
    damaged.write_bytes(b"rot")
    absent.unlink()
    with pytest.raises(TroubleError, match=f"lacks 2 files.*{damaged.name}"):
        run(["backup", "b.tar"])
    assert Path("b.tar").read_bytes() == whole

    home.erase()
    with pytest.raises(TroubleError, match="2 stored files could not be restored"):
        run(["restore", "b.tar.incomplete"])
    assert home.sound_files() == [sound]
    run(["restore", "b.tar"])
    assert home.sound_files() == home.files


@pytest.mark.parametrize("damage", ["contents", "header", "end"])
def test_all_that_is_sound_in_a_damaged_backup_is_restored(home, damage):
    run(["backup", "b.tar"])
    lost = home.files[-1 if damage == "end" else 0]
    with tarfile.open("b.tar") as archive:
        member = archive.getmember(lost.relative_to(home.folder).as_posix())
    with Path("b.tar").open("r+b") as file:
        file.seek(member.offset if damage == "header" else member.offset_data)
        file.write(b"rot")
        if damage == "end":
            file.truncate()
    home.erase()
    with pytest.raises(TroubleError, match=f"1 stored file could not be restored.*{lost.name}"):
        run(["restore", "b.tar"])
    assert home.sound_files() == [file for file in home.files if file != lost]
    assert home.listed("token")


def test_what_was_revoked_after_a_backup_stays_revoked(home, capsys):
    def states():
        return [t["revoked"] for t in home.listed("token")], home.listed("key")

    home.listed("key")
    run(["backup", "b.tar"])
    for words in ("token revoke 1", "key rotate", "key revoke 1"):
        run(words.split())
    before = states()
    run(["restore", "b.tar"])
    assert "still so: token 1, key 1." in capsys.readouterr().out
    assert states() == before

    home.erase()
    run(["restore", "b.tar"])
    assert "revoked after the backup was made: token 1, key 1." in capsys.readouterr().out


@pytest.mark.parametrize("same_service", [True, False])
def test_a_key_that_all_projects_shared_outlasts_a_restore_of_its_own_service(home, same_service):
    run(["backup", "b.tar"])
    shared = PrivateKey.generate()
    with closing(sqlite3.connect(home.database)) as database, database:
        database.execute(
            "INSERT INTO signing_keys (number, key_id, public_pem, private_pem, created_at) "
            "VALUES (1, ?, ?, ?, '2026-03-02 09:30:00')",
            (shared.public.id, shared.public.pem(), shared.pem()),
        )
        if not same_service:
            database.execute("UPDATE projects SET created_at = '2020-01-01 00:00:00'")

    run(["restore", "b.tar"])

    kept = [(k["id"], k["state"]) for k in home.listed("key") if k["project"] is None]
    assert kept == [(shared.public.id, "retired")] * same_service
