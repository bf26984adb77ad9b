import pytest
from sqlalchemy import select, text

from app.inputs.spec.document import JobOptions
from app.model.baseline import Baseline, BaselineBuild
from app.service import jobs, tokens
from app.service.store.database import Database
from app.service.store.tables import BuildRow, TokenKind
from tests.support.reports import HOSTILE
from workers.model.request import Build


@pytest.fixture
def database(engine, request, tmp_path):
    on_postgres = engine == "postgres" and request.getfixturevalue("postgres").new_database()
    opened = Database(on_postgres or f"sqlite:///{tmp_path}/db")
    opened.migrate()
    with opened.writing() as session:
        tokens.create(session, TokenKind.WRITE, "game")
    yield opened
    opened.engine.dispose()


def add_job(database, names, **options):
    builds = [Build(name=name, steps=[["dxc", name]]) for name in names]
    with database.writing() as session:
        archives = jobs.Archives("", None, None)
        return jobs.add_job(session, 1, JobOptions(**options), builds, archives).id, builds


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_builds_are_stored_as_they_were_given_whatever_their_names(database):
    names = [HOSTILE, "null", "12", '{"a": [1]}', r"C:\new\u0000 100%s :name 'Straße'"]
    before = BaselineBuild(name="12", verdict="reproducible", inputs="a\0b")
    _, builds = add_job(database, names, baseline=Baseline(source="main", builds=[before]))

    row = BuildRow
    with database.reading() as session:
        query = select(row.name, row.folded, row.definition, row.baseline).order_by(row.number)
        assert [tuple(found) for found in session.execute(query)] == [
            (b.name, b.name.casefold(), b, before if b.name == "12" else None) for b in builds
        ]


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_batch_of_a_large_new_job_is_found_without_reading_the_whole_job(database):
    add_job(database, map(str, range(300)))
    with database.writing() as session:
        session.execute(text("ALTER TABLE builds SET (autovacuum_enabled = off)"))
        session.execute(text("ANALYZE builds"))
    job, _ = add_job(database, map(str, range(20_000)))

    numbers = ", ".join(map(str, range(19_950, 20_001)))
    query = f"SELECT * FROM builds WHERE job_id = '{job}' AND number IN ({numbers})"
    with database.reading() as session:
        plan = session.scalar(text(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}"))[0]["Plan"]
    assert (plan["Actual Rows"], plan.get("Rows Removed by Filter", 0)) == (51, 0)
