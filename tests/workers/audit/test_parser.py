import os
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import bitcode
from bitcode.comparison import Finding, Impact, Kind, Location, conclude
from tests.support.tools import PAIRS
from workers.audit.difference import numbered, with_source_lines
from workers.audit.parser import Parser, explain
from workers.executors.spool import SpooledFile
from workers.stop import StoppedError

A, B = (PAIRS / "dxil-debug-permuted" / name for name in ("a.dxil", "b.dxil"))


@pytest.fixture
def blobs():
    with ExitStack() as stack:
        yield [SpooledFile.of(stack.enter_context(path.open("rb"))) for path in (A, B)]


def test_the_child_says_what_the_library_would():
    assert explain(A, B) == bitcode.compare(A.read_bytes(), B.read_bytes())
    assert explain(A, A).identical


def test_a_file_that_cannot_be_read_is_an_unknown_difference(tmp_path):
    assert explain(A, tmp_path / "absent").impact is Impact.UNKNOWN


def test_the_child_has_limits_and_no_credentials(blobs, monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_WORKER_TOKEN", "made-up-secret")
    with Parser() as parser:
        assert parser.has_debug_info(blobs[0])
        process = Path(f"/proc/{parser._child.pid}")
        assert b"made-up-secret" not in (process / "environ").read_bytes()
        limits = " ".join((process / "limits").read_text().split())
    assert f"Max address space {4 << 30}" in limits
    assert "Max file size 0" in limits
    assert not process.exists()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_child_that_dies_or_hangs_costs_one_explanation(blobs, fate):
    with Parser() as parser:
        parser.has_debug_info(blobs[0])
        os.kill(parser._child.pid, fate)
        seconds, parser._seconds = parser._seconds, 0.2
        assert parser.compare(*blobs).impact is Impact.UNKNOWN
        parser._seconds = seconds
        assert parser.compare(*blobs).impact is Impact.DEBUG


def test_the_answer_to_a_stopped_question_is_not_given_to_the_next(blobs):
    (stop := threading.Event()).set()
    with Parser(stop) as parser:
        with pytest.raises(StoppedError):
            parser.compare(*blobs)
        stop.clear()
        assert parser.has_debug_info(blobs[0])


def test_only_files_of_the_tree_are_quoted(tmp_path):
    (sources := tmp_path / "sources" / "sub").mkdir(parents=True)
    (sources / "a.c").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    (secret := tmp_path / "secret.c").write_text("secret\n")
    expected = {
        ("a.c", 1): "one",
        ("/src/sub/a.c", 2): "two",
        ("a.c", 3): None,
        ("a.c", 0): None,
        (str(secret), 1): None,
        ("../../secret.c", 1): None,
        (".", 1): None,
        ("a.c/\0", 1): None,
    }
    places = tuple(Location(*place) for place in expected)
    found = conclude((), [Finding(Kind.CHANGED, Impact.CODE, "M", "R", 1, "", locations=places)])
    quoted = with_source_lines(numbered(found), sources.parent, "sub").findings[0].locations
    assert [place.text for place in quoted] == list(expected.values())
