"""An operator's command acts on the service that was meant, or on none."""

import sqlite3
from contextlib import closing

import pytest

from app.cli import run
from app.service import home as locks
from tests.support.homes import Home
from workers.errors import TroubleError

COMMANDS = [
    *["token create --project game", "token list", "token revoke 1"],
    *["key list", "key export", "key rotate", "key revoke 1"],
    *[f"slack {verb} --project game" for verb in ("set", "unset", "test")],
    *["strike build-1", "storage move disk", "backup b.tar"],
]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    return Home(tmp_path / "shaderaudit", monkeypatch)


def assert_all_refuse(reason, commands=COMMANDS):
    for command in commands:
        with pytest.raises(TroubleError, match=reason):
            run(command.split())


def test_a_mistyped_home_is_refused_and_not_made(home, tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_HOME", str(tmp_path / "typo"))
    assert_all_refuse("there is no database")
    assert not (tmp_path / "typo").exists()


def test_a_database_that_no_service_has_used_is_refused(home, tmp_path, monkeypatch):
    """Release 0.2.0 made one wherever `token create` was run."""
    (tmp_path / "stray").mkdir()
    home.database.rename(tmp_path / "stray" / home.database.name)
    monkeypatch.setenv("SHADERAUDIT_HOME", str(tmp_path / "stray"))
    assert_all_refuse("no service has run")


def test_the_default_home_counts_only_while_it_is_served(home, monkeypatch):
    monkeypatch.delenv("SHADERAUDIT_HOME")
    assert_all_refuse("no service is running")
    with locks.serving(home.folder):
        assert run(["token", "revoke", "1"]) == 0


def test_a_service_on_postgresql_is_not_taken_for_another(home, postgres, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_DATABASE_URL", postgres.new_database())
    assert_all_refuse("no service has used this database", COMMANDS[:-1])
    run(["migrate"])
    assert run(["token", "create", "--worker"]) == 0
    monkeypatch.delenv("SHADERAUDIT_DATABASE_URL")
    assert_all_refuse("uses postgresql", [*COMMANDS, "migrate", "restore b.tar"])


def test_a_project_is_the_same_in_any_case_and_spacing(home):
    run(["token", "create", "--project", "Game ", "--project", " GAME"])
    run(["token", "create", "--project", " Cafe\u0301  one", "--project", "café one"])
    assert [token["projects"] for token in home.listed("token")] == [
        ["game"],
        ["game"],
        ["Café one"],
    ]
    assert run(["slack", "unset", "--project", "Game"]) == 0


def test_a_rotated_private_key_is_in_none_of_a_running_services_files(home):
    # While a connection is open, as a server's is, SQLite keeps its log.
    with closing(sqlite3.connect(home.database)) as server:
        server.execute("SELECT 1 FROM signing_keys")
        home.listed("key")
        ((pem,),) = server.execute("SELECT private_pem FROM signing_keys").fetchall()
        run(["key", "rotate"])
        secret = pem.splitlines()[1][-16:].encode()
        assert not [f for f in home.folder.glob("*.sqlite*") if secret in f.read_bytes()]
