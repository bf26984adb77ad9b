"""Dispatch and heartbeats, in this process, for workers that exist only as rows."""

from io import BytesIO

import pytest
from sqlalchemy import delete, select, update

from app.service import comparisons, fleet, tokens
from app.service.context import open_service
from app.service.dispatch import Dispatcher
from app.settings import Settings
from app.store.tables.access import TokenKind
from app.store.tables.work import Batch, BatchState
from workers.tasks.protocol import Heartbeat


@pytest.fixture
def store(postgres, tmp_path, monkeypatch):
    """Project 1, with token 1 and batches 1 and 2. Waiting for a lock is an error."""
    monkeypatch.setenv("SHADERAUDIT_HOME", str(tmp_path))
    url = f"{postgres.new_database()}?options=-c%20lock_timeout%3D1000"
    service = open_service(Settings(database_url=url))
    with service.database.writing() as session:
        tokens.create(session, TokenKind.WRITE, "game")
    for _ in range(2):
        comparisons.accept(service, 1, ("a", BytesIO()), ("b", BytesIO()))
    yield service
    service.database.engine.dispose()


def beat(store, worker, slots, batches=()):
    body = Heartbeat(host="h", sandbox="none", slots=slots, toolchains=[], batches=batches)
    return fleet.heartbeat(store, 1, worker, body)


def test_a_large_worker_that_never_hears_its_messages_does_not_get_a_batch_for_ever(store):
    dispatcher = Dispatcher(store, "memory://")
    for _ in range(40):
        beat(store, "deaf", 64)
        beat(store, "small", 1)
        dispatcher.dispatch()
        with store.database.writing() as session:
            if "small" in session.scalars(select(Batch.worker_id)).all():
                return
            session.execute(update(Batch).values(state=BatchState.WAITING))
    pytest.fail("the small worker was never tried")


def test_a_heartbeat_renews_leases_while_one_of_its_batches_is_being_recorded(store):
    with store.database.writing() as session:
        session.execute(update(Batch).values(state=BatchState.CLAIMED, worker_id="w"))
    with store.changing(1) as session:
        session.execute(delete(Batch).where(Batch.id == 1))
        assert beat(store, "w", 2, [1, 2]).lost == []
        assert session.get_one(Batch, 2).deadline
    assert beat(store, "w", 2, [1, 2]).lost == [1]
