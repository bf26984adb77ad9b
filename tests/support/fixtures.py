"""Tools and servers that many tests share. Each test works in a project of its own."""

from uuid import uuid4

import pytest

from tests.support.middleware import Minio
from tests.support.servers import Postgres, Redis, Stack
from tests.support.tools import tool
from workers.diagnosis import factors


@pytest.fixture
def llvm_16():
    tool("clang-16")
    tool("opt-16")


@pytest.fixture
def few_samples(monkeypatch):
    """For builds that leave nothing to chance."""
    monkeypatch.setattr(factors, "WITHOUT_FACTOR", 3)
    monkeypatch.setattr(factors, "WITH_FACTOR", 2)
    monkeypatch.setattr(factors, "MAX_HEAPS", 4)
    monkeypatch.setattr(factors, "MAX_SEEDS", 3)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def _sqlite_stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("sqlite")) as stack:
        yield stack


@pytest.fixture(scope="session")
def _postgres_stack(tmp_path_factory, postgres, redis_server):
    urls = {"database_url": postgres.new_database(), "broker_url": redis_server.url}
    with Stack(tmp_path_factory.mktemp("postgres"), **urls) as stack:
        yield stack


@pytest.fixture
def sqlite_service(_sqlite_stack):
    """For what does not depend on the database."""
    _sqlite_stack.use_project(uuid4().hex)
    return _sqlite_stack


@pytest.fixture(params=["sqlite", "postgres"])
def service(request):
    """`serve` as it is with no settings, and again on PostgreSQL and Redis."""
    stack = request.getfixturevalue(f"_{request.param}_stack")
    stack.use_project(uuid4().hex)
    return stack
