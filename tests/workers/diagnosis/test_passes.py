import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tools import llvm_versions
from workers.compilers.llvm_tools import Opt
from workers.diagnosis import passes
from workers.diagnosis.passes import Dumps

STREAM = (
    b"x.c:1: warning\n*** IR Dump After Lower 'expect' (lower-expect) ***; ModuleID = 'x'\n"
    b"ret void, !dbg <0x55d0c0ffee00>\n*** IR Pass PassManager on f ignored ***\n"
    b"; *** IR Dump After SROAPass on f ***\nret\n# *** IR Dump After Sink (sink) ***:\nRET"
)


def read(*pieces):
    stream = Dumps(io.BytesIO(), Opt())
    for piece in pieces:
        stream.feed(piece)
    stream.finish()
    return stream


@given(st.lists(st.integers(0, len(STREAM))))
def test_a_stream_reads_the_same_however_it_is_cut(cuts):
    edges = [0, *sorted(cuts), len(STREAM)]
    stream = read(*map(STREAM.__getitem__, map(slice, edges, edges[1:])))
    assert stream.dumps == read(STREAM).dumps
    assert [d.name for d in stream.dumps] == [
        "Lower 'expect' (lower-expect)",
        "SROAPass",
        "Sink (sink)",
    ]
    assert stream.lines(stream.dumps[1]) == ["; *** IR Dump After SROAPass on f ***", "ret"]


def test_addresses_and_warnings_are_no_difference_but_code_is():
    other = (
        STREAM.replace(b"c0ffee", b"decade").replace(b"warning", b"note").replace(b"RET", b"NOP")
    )
    same = [
        a.digest == b.digest for a, b in zip(read(STREAM).dumps, read(other).dumps, strict=True)
    ]
    assert same == [True, True, False]


def test_what_is_past_the_limit_is_hashed_but_not_kept(monkeypatch):
    whole = read(STREAM).dumps
    monkeypatch.setattr(passes, "MAX_KEPT", whole[0].end)
    stream = read(STREAM)
    assert stream.dumps == whole
    assert [bool(stream.lines(dump)) for dump in whole] == [True, False, False]


@pytest.mark.parametrize("version", llvm_versions())
def test_the_dumps_of_each_release_of_opt_are_named(version):
    command = [f"opt-{version}", "-passes=sroa,instcombine", "-disable-output", *Opt.dump_flags]
    done = subprocess.run(command, input=b"define void @f() { ret void }", capture_output=True)
    names = [dump.name for dump in read(done.stderr).dumps if dump.name != "VerifierPass"]
    assert names[-2:] == ["SROAPass", "InstCombinePass"]
    assert version < 16 or names[0] == Opt.first_dumps[0]
