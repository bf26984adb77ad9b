"""`storage move` between the disk and a real bucket, when files or settings are not sound."""

from uuid import uuid4

import pytest

from app.cli import run
from app.service.store.storage import BucketStorage
from tests.support.homes import Home
from workers.errors import TroubleError


@pytest.fixture
def home(tmp_path, monkeypatch):
    return Home(tmp_path / "home", monkeypatch)


@pytest.fixture
def bucket(home, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    return f"s3://audits/{uuid4().hex}"


def test_a_damaged_file_at_the_target_is_replaced_and_not_trusted(home, bucket, monkeypatch):
    (rot := home.folder / "rot").write_bytes(b"rot")
    BucketStorage(bucket).put(home.files[0].relative_to(home.folder / "blobs").as_posix(), rot)
    run(["storage", "move", bucket])
    assert not home.sound_files()

    home.files[1].write_bytes(b"rot")
    monkeypatch.setenv("SHADERAUDIT_STORAGE_URL", bucket)
    run(["storage", "move", "disk"])
    assert home.sound_files() == home.files


def test_a_damaged_source_is_named_and_left_while_the_rest_move(home, bucket):
    home.files[0].write_bytes(b"rot")
    with pytest.raises(TroubleError, match=f"1 file could not be moved.*{home.files[0].name}"):
        run(["storage", "move", bucket])
    assert [file.exists() for file in home.files] == [True, False, False]


def test_files_are_never_moved_onto_themselves(bucket, monkeypatch):
    run(["storage", "move", bucket])
    monkeypatch.setenv("SHADERAUDIT_STORAGE_URL", bucket)
    with pytest.raises(TroubleError, match="already"):
        run(["storage", "move", f"{bucket[:-1]}%{ord(bucket[-1]):x}"])


def test_variables_from_a_windows_file_work(bucket, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, f"{value}\r")
    assert run(["storage", "move", bucket]) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:{port}"),
        ("AWS_ENDPOINT_URL", '"http://127.0.0.1:{port}"'),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{port}/a b"),
        ("AWS_ACCESS_KEY_ID", "two\nlines"),
        ("AWS_REGION", "two\nlines"),
    ],
)
def test_a_variable_that_no_request_can_hold_is_named(bucket, minio, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(port=minio.endpoint.rpartition(":")[2]))
    with pytest.raises(TroubleError, match=name):
        run(["storage", "move", bucket])
