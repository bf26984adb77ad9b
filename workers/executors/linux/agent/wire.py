"""The frames in which the agent answers. It is asked in JSON, one object to a line."""

import json
import struct
import sys

NOBODY = 65534
"""The user as whom an agent runs if it is started as root."""

HEADER = struct.Struct("<cI")
"""A frame's kind, and the length of what follows."""
MAX_BYTES = 1 << 20

EVENT = b"J"
"""A JSON object: `ready`, `file` (whose DATA follows) or `done`."""
DATA = b"D"
STDERR = b"E"
READS = b"R"
"""A piece of the list of a watched run's reads, each of which ends in NUL."""
ABSENT = b"A"
"""The same for the lookups that failed."""
MAX_READ_BYTES = 32 << 20


def send(kind: bytes, payload: bytes) -> None:
    sys.stdout.buffer.write(HEADER.pack(kind, len(payload)))
    sys.stdout.buffer.write(payload)


def send_event(event: str, **fields: object) -> None:
    send(EVENT, json.dumps({"event": event, **fields}).encode())
