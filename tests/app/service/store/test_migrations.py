import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from app.service.branches import load_problems
from app.service.store.database import Database
from app.service.store.tables import Base, JobRow, Project
from tests.support.servers import free_port
from tests.support.tools import ROOT, shaderaudit


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path, postgres):
    return postgres.new_database() if request.param == "postgres" else f"sqlite:///{tmp_path}/db"


def test_the_migrations_build_exactly_the_models(url):
    database = Database(url)
    database.migrate()
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_open_problems_of_an_earlier_release_are_divided_among_their_builds(tmp_path):
    """That release had one row for main, first seen at c2, and none for what the branches added."""
    shutil.unpack_archive(ROOT / "tests/data/released/0.2.0/sqlite/home.tar.xz", tmp_path)
    database = Database(f"sqlite:///{next(tmp_path.rglob('shaderaudit.sqlite'))}")
    database.migrate()
    with database.reading() as session:
        project = session.scalar(select(Project.id).filter_by(name="engine"))
        found = [
            (branch, each.build, session.get(JobRow, each.first_job_id).commit)
            for branch in ("main", "feature", "fix", "release")
            for each in load_problems(session, project, branch).values()
            if each.is_open
        ]
    database.engine.dispose()
    assert sorted(found) == [
        ("feature", "hud.c", "f1"),
        ("main", "a.c", "c2"),
        ("main", "b.c", "c3"),
    ]


def test_servers_that_start_together_all_migrate(url):
    def migrate(_):
        return shaderaudit("migrate", env={"SHADERAUDIT_DATABASE_URL": url})

    with ThreadPoolExecutor() as pool:
        for done in pool.map(migrate, range(2)):
            assert done.returncode == 0, done.stderr


def test_a_newer_database_is_left_alone(url):
    database = Database(url)
    database.migrate()
    with database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    done = shaderaudit("migrate", env={"SHADERAUDIT_DATABASE_URL": url})
    assert done.returncode == 2
    assert "newer shaderaudit" in done.stderr


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DATABASE_URL", f"postgresql://u:hunter2@127.0.0.1:{free_port()}/x", "cannot open"),
        ("DATABASE_URL", "hunter2", "must be postgresql://"),
        ("WORKER_TOKEN", "hunter2", "SHADERAUDIT_WORKER_TOKEN"),
    ],
    ids=["unreachable", "no URL", "short token"],
)
@pytest.mark.slow
def test_a_bad_setting_is_named_and_its_secret_is_not(name, value, cause):
    done = shaderaudit("migrate", env={f"SHADERAUDIT_{name}": value})
    assert done.returncode == 2
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


def test_after_a_command_the_sqlite_file_alone_holds_everything(tmp_path):
    env = {"SHADERAUDIT_HOME": str(tmp_path / "old")}
    shaderaudit("migrate", env=env, check=True)
    assert shaderaudit("token", "create", "--project=game", env=env).returncode == 0
    moved = (tmp_path / "old" / "shaderaudit.sqlite").rename(tmp_path / "shaderaudit.sqlite")
    listed = shaderaudit("token", "list", env={"SHADERAUDIT_DATABASE_URL": f"sqlite:///{moved}"})
    assert "game" in listed.stdout
