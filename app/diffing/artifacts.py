"""Reads an artifact for `diff` and `inspect`."""

from pathlib import Path

from workers.errors import TroubleError

MAX_BYTES = 1 << 30
_CHUNK = 1 << 24


def read_artifact(path: Path) -> bytes:
    if path.is_dir():
        raise TroubleError(f"{path} is a folder, where a file is needed")
    chunks: list[bytes] = []
    try:
        with path.open("rb") as file:
            # A pipe, as from `<(git show ...)`, does not know its size beforehand.
            while chunk := file.read(_CHUNK):
                chunks.append(chunk)
                if sum(map(len, chunks)) > MAX_BYTES:
                    raise TroubleError(f"{path} is larger than the limit of 1 GiB")
    except OSError as error:
        raise TroubleError(f"cannot read {path}: {error.strerror}") from error
    return b"".join(chunks)
