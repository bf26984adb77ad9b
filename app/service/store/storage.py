"""The places where stored files can lie: a folder, or a bucket of S3-compatible storage.

Both hold whole files under keys such as `1/ab/ab12...`, so one can be copied to the other.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from workers.errors import TroubleError

_ADDRESS = (
    r"https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?(/[A-Za-z0-9_./~%-]*)?",
    "must be an address such as https://s3.example.com or http://127.0.0.1:9000",
)
_WORD = (r"[!-~]*", "may hold only printable ASCII, with no spaces")
_VARIABLES = {
    **dict.fromkeys(["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], _ADDRESS),
    **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"], _WORD),
    **dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], (r"[A-Za-z0-9_.-]*", "is not a region")),
    "AWS_SECRET_ACCESS_KEY": (r"(?s).*", ""),
}


class StorageError(OSError):
    """The bucket cannot be reached, or refuses us."""


@dataclass(frozen=True)
class Download:
    """A file that is on its way from a bucket."""

    size: int
    chunks: Iterable[bytes]


class Storage(Protocol):
    name: str

    def check(self) -> None:
        """Raises OSError if it cannot be used."""

    def has(self, key: str) -> bool: ...

    def get(self, key: str) -> Path | Download | None: ...

    def put(self, key: str, file: Path) -> None:
        """Stores the file, whole or not at all. The file itself may be gone afterwards."""

    def sync(self, keys: Iterable[str]) -> None:
        """Waits until these files would outlast a power cut."""

    def delete(self, key: str) -> None: ...


class FolderStorage:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = str(folder)

    def check(self) -> None:
        self._folder.stat()

    def has(self, key: str) -> bool:
        return (self._folder / key).is_file()

    def get(self, key: str) -> Path | None:
        return self._folder / key if self.has(key) else None

    def put(self, key: str, file: Path) -> None:
        (self._folder / key).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self._folder / key)

    def sync(self, keys: Iterable[str]) -> None:
        files = [Path(key) for key in keys]
        for path in (*files, *{folder for file in files for folder in file.parents}):
            descriptor = os.open(self._folder / path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)


class BucketStorage:
    """`s3://BUCKET/PREFIX`. The endpoint, region and keys come from the usual AWS_* variables."""

    def __init__(self, url: str) -> None:
        from obstore.store import S3Store

        self.name = url
        if not url.startswith("s3://"):
            raise TroubleError("a bucket is given as s3://BUCKET or s3://BUCKET/PREFIX")
        _check_variables()
        with self._reaching():
            self._store = S3Store.from_url(
                url,
                # Plain HTTP is used only if the operator's endpoint asks for it.
                client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
                # Our own clients try again on 503, so a request need not wait here for long.
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            )
        # One place has one name, however its address was spelt.
        self.name = f"s3://{self._store.config['bucket']}/{self._store.prefix or ''}".rstrip("/")

    def check(self) -> None:
        with self._reaching():
            self._store.list_with_delimiter("0")

    def has(self, key: str) -> bool:
        with self._reaching():
            try:
                return bool(self._store.head(key))
            except FileNotFoundError:
                return False

    def get(self, key: str) -> Download | None:
        with self._reaching():
            try:
                found = self._store.get(key)
            except FileNotFoundError:
                return None
        return Download(found.meta["size"], self._read(found.stream(1 << 20)))

    def put(self, key: str, file: Path) -> None:
        with self._reaching():
            self._store.put(key, file)

    def sync(self, keys: Iterable[str]) -> None:
        """A bucket answers only once it has stored the file."""

    def delete(self, key: str) -> None:
        with self._reaching():
            self._store.delete(key)

    def _read(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        with self._reaching():
            yield from map(bytes, chunks)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            # After its first paragraph comes a dump of Rust's own error.
            cause = str(error).partition("\n\nDebug source")[0]
            raise StorageError(f"cannot use {self.name}: {cause}") from None


def _check_variables() -> None:
    """obstore reads these itself, and panics on one that it cannot put in a request."""
    for name, (pattern, rule) in _VARIABLES.items():
        if name in os.environ:
            # A value that was read from a file tends to bring its line ending.
            os.environ[name] = os.environ[name].strip()
            if not re.fullmatch(pattern, os.environ[name]):
                raise TroubleError(f"{name} {rule}")
