"""The evidence folder in a CI cache: shared, stale, cut short, or from another release."""

import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from app.client.evidence_folder import FILE_NAME, MAX_AGE, VERSION, EvidenceFolder, drop_files
from app.history.evidence_store import EvidenceRecord
from tests.support.reports import reproducible
from workers.errors import TroubleError
from workers.model.evidence import Evidence
from workers.model.reads import Reads


def record(key):
    reads = Reads(sources=[f"open:{key}"], found="found")
    fields = dict(reproducible(key)) | {"reads": reads, "inputs": "inputs", "setup": "setup"}
    return EvidenceRecord(key, Evidence(**fields))


ONE, TWO = record("one"), record("two")


@pytest.fixture
def opened(tmp_path):
    with EvidenceFolder(tmp_path, tmp_path) as store:
        store.put([ONE, TWO])
    return lambda: EvidenceFolder(tmp_path, tmp_path)


def held(store):
    lists = dict(store.read_lists(["one", "two"]))
    loaded = store.load([found.id for found in store.candidates([ONE.match, TWO.match])])
    return [r.key for r in (ONE, TWO) if r.key in lists and loaded.get(r.id) == r.evidence]


def execute(file, statement):
    with closing(sqlite3.connect(file)) as database, database:
        return database.execute(statement).fetchall()


def test_it_is_one_file_with_a_version(opened, tmp_path, capsys):
    with opened() as store:
        assert held(store) == ["one", "two"]
    assert [path.name for path in tmp_path.iterdir()] == [FILE_NAME]
    assert execute(tmp_path / FILE_NAME, "PRAGMA user_version") == [(VERSION,)]
    assert not capsys.readouterr().err


DAMAGE = {
    "garbage": lambda file: file.write_bytes(b"no database" * 100),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:6000]),
    "a table lost": lambda file: execute(file, "DROP TABLE evidence"),
    "a record": lambda file: execute(
        file, "UPDATE evidence SET document = substr(document, 1, 99)"
    ),
    "a read lost": lambda file: execute(file, "UPDATE read_lists SET reads = '[]'"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_warned_of_once_and_begun_again(opened, tmp_path, capsys, damage):
    DAMAGE[damage](tmp_path / FILE_NAME)
    with opened() as store:
        assert held(store) == []
        store.put([ONE])
    with opened() as store:
        assert held(store) == ["one"]
    assert capsys.readouterr().err.count("is ignored: it is damaged") == 1


def test_a_later_releases_file_is_left_alone(opened, tmp_path, capsys):
    execute(tmp_path / FILE_NAME, f"PRAGMA user_version = {VERSION + 1}")
    before = (tmp_path / FILE_NAME).read_bytes()
    with opened() as store:
        assert held(store) == []
        store.put([record("three")])
    assert (tmp_path / FILE_NAME).read_bytes() == before
    assert "not of this release" in capsys.readouterr().err


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TroubleError, match="it is not a folder"):
        EvidenceFolder(tmp_path / "file", tmp_path)


def test_what_no_job_uses_is_pruned(opened, tmp_path):
    limit, day = datetime.now(UTC) + MAX_AGE, timedelta(days=1)
    with EvidenceFolder(tmp_path, tmp_path, limit - day) as store:
        store.load([ONE.id])
    with EvidenceFolder(tmp_path, tmp_path, limit + day) as store:
        assert held(store) == ["one"]
    assert execute(tmp_path / FILE_NAME, "SELECT key FROM read_lists") == [("one",)]


def test_dropping_the_files_leaves_the_runs(opened, tmp_path):
    execute(tmp_path / FILE_NAME, "INSERT INTO artifacts VALUES ('d', strftime('%s'), 'a source')")
    drop_files(tmp_path)
    drop_files(tmp_path / "absent")
    assert b"a source" not in (tmp_path / FILE_NAME).read_bytes()
    with opened() as store:
        assert held(store) == ["one", "two"]


def test_jobs_that_start_together_lose_nothing_of_each_other(tmp_path, capsys):
    def job():
        with EvidenceFolder(tmp_path, tmp_path) as store:
            for _ in range(5):
                with store.exclusive():
                    evidence = store.load([ONE.id]).get(ONE.id) or record("one").evidence
                    evidence.notes.append("a job was here")
                    store.put([EvidenceRecord("one", evidence)])

    threads = [threading.Thread(target=job) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with EvidenceFolder(tmp_path, tmp_path) as store:
        assert store.load([ONE.id])[ONE.id].notes.count("a job was here") == 20
    assert not capsys.readouterr().err
