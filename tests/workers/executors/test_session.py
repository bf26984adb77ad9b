"""The worker's side of the wire, against an agent that has been taken over."""

import json
import sys

import pytest

from workers.executors.executor import Limits, SandboxError
from workers.executors.linux.agent import wire
from workers.executors.linux.layout import SandboxLayout
from workers.executors.spool import FileSpool
from workers.executors.unsandboxed import Unsandboxed
from workers.executors.workspace import StepFiles


def frame(kind, payload):
    return wire.HEADER.pack(kind, len(payload)) + payload


def event(name, **fields):
    return frame(wire.EVENT, json.dumps({"event": name, **fields}).encode())


class Impostor(Unsandboxed):
    def __init__(self, answer):
        self._answer = event("ready", fixed_layout=True, cpus=1) + answer

    def prefix(self, layout):
        return [sys.executable, "-ISc", f"import os; os.write(1, {self._answer!r})"]


FILE = event("file", step=0, output=0, path="out")
ANSWERS = {
    "nothing": b"",
    "no JSON": frame(wire.EVENT, b"\xff{"),
    "a huge frame": wire.HEADER.pack(wire.DATA, 1 << 31),
    "data for no file": frame(wire.DATA, b"x") + event("done"),
    "an undeclared output": event("file", step=0, output=1, path="x") + event("done"),
    "a step that is not there": event("done", step=1),
    "too much output": FILE + frame(wire.DATA, b"x" * 60) * 2 + event("done"),
    "success without the output": event("done"),
}


def run(answer, folder):
    layout = SandboxLayout(folder, limits=Limits(output=100))
    with FileSpool() as spool, Impostor(answer).start_agent(layout) as session:
        message = {"step_files": [StepFiles([], ["out"], [])], "seconds": 10, "watch": False}
        _, files = session.run(message, spool)
        return [file.content.read() for file in files]


def test_a_proper_answer_is_taken(tmp_path):
    assert run(FILE + frame(wire.DATA, b"x" * 50) * 2 + event("done"), tmp_path) == [b"x" * 100]


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_any_other_breaks_the_sandbox_and_not_the_worker(tmp_path, answer):
    with pytest.raises(SandboxError):
        run(answer, tmp_path)
