import ssl

import pytest

from app.service.context import open_service
from workers.errors import TroubleError
from workers.settings import load_settings
from workers.tasks.queue import make_celery


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_HOME", str(tmp_path))


def broker():
    return make_celery(load_settings().broker).connection_for_write()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BROKER_URL", "redis://:hush/hush@127.0.0.1/0"),
        ("BROKER_URL", "redis://:hush;hush@127.0.0.1/0"),
        ("BROKER_URL", "redis://:hush@127.0.0.1/first"),
        ("BROKER_URL", "redis+socket:///hush.sock"),
        ("DATABASE_URL", "postgresql://me:hush@hush@127.0.0.1/name"),
        ("WORKER_TOKEN", "hush\n" * 9),
        ("WORKER_TOKEN", "hushé" * 9),
        ("LEASE_SECONDS", "inf"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not_shown(monkeypatch, name, value):
    monkeypatch.setenv(f"SHADERAUDIT_{name}", value)
    with pytest.raises(TroubleError, match=name) as raised:
        open_service(load_settings()) if name == "DATABASE_URL" else broker()
    assert "hush" not in str(raised.value)


def test_rediss_checks_the_certificate_and_a_password_may_be_percent_encoded(monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_BROKER_URL", "rediss://:a%2Fb@127.0.0.1:6380/1\r\n")
    assert (broker().ssl, broker().password) == ({"ssl_cert_reqs": ssl.CERT_REQUIRED}, "a/b")


def test_the_celery_settings_of_another_program_are_ignored(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    assert broker().transport_cls == "sqla"
