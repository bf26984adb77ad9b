"""Digests files and plain data, with SHA-256 in hexadecimal."""

import hashlib
import json
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(value: object) -> str:
    """Takes anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
