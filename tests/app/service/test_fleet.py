"""Dispatch and heartbeats, in this process, for workers that exist only as rows."""

from io import BytesIO

import pytest
from sqlalchemy import delete, select, update

from app.service import comparisons, fleet, leases, tokens
from app.service.context import open_service
from app.service.dispatch import Dispatcher
from app.service.store.tables import Batch, BatchState, TokenKind
from workers.settings import Settings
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


def test_a_batch_that_one_worker_did_not_finish_waits_for_another(store):
    dispatcher = Dispatcher(store, "memory://")

    def holders():
        dispatcher.dispatch()
        with store.database.reading() as session:
            sent = select(Batch.worker_id).where(Batch.state == BatchState.SENT)
            return session.scalars(sent).all()

    beat(store, "broken", 64)
    assert holders() == ["broken", "broken"]
    beat(store, "sound", 1)
    with store.changing(1) as session:
        for batch in session.scalars(select(Batch)):
            leases.release(store, session, batch, "its disk is full")
    assert holders() == ["sound"]


def test_a_heartbeat_renews_leases_while_one_of_its_batches_is_being_recorded(store):
    with store.database.writing() as session:
        session.execute(update(Batch).values(state=BatchState.CLAIMED, worker_id="w"))
    with store.changing(1) as session:
        session.execute(delete(Batch).where(Batch.id == 1))
        assert beat(store, "w", 2, [1, 2]).lost == []
        assert session.get_one(Batch, 2).deadline
    assert beat(store, "w", 2, [1, 2]).lost == [1]
