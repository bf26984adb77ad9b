import struct
import tracemalloc
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitcode.bitstream.reader import read_bitstream, read_pair
from bitcode.budget import Budget
from bitcode.errors import BitcodeError, LimitError, MalformedError
from tests.bitcode.bitstream import bcanalyzer
from tests.bitcode.llvm.building import AMDGPU, APPLE, OLD, clang, dxil, ildb
from tests.support.bitstream_writer import ARRAY, BLOB, CHAR6, FIXED, VBR, Writer, write
from tests.support.tools import PAIRS

LIVE = {
    "c": lambda: clang("kitchen.c", "-O2", "-g"),
    "c-from-llvm-16": lambda: clang("kitchen.c", "-O2", "-g", release=OLD),
    "wrapped": lambda: clang("kitchen.c", "-O2", *APPLE),
    "thin-lto": lambda: clang("shapes.cpp", "-std=c++17", "-O1", "-g", "-flto=thin"),
    "opencl": lambda: clang("kernel.cl", "-O2", "-g", *AMDGPU),
    "dxil": dxil,
    "dxil-with-debug-info": ildb,
}
RECORDED = (PAIRS / "clang-build-path" / "a.bc").read_bytes()


def read(data):
    return read_bitstream(bytes(data), Budget(100))


@pytest.mark.parametrize("name", LIVE)
def test_every_record_and_operand_agrees_with_llvm_bcanalyzer(name):
    data = LIVE[name]()
    expected = bcanalyzer.theirs(data)
    assert len(expected) > 200
    assert bcanalyzer.ours(data) == expected


@given(st.integers(2, 32), st.integers(1, 32), st.lists(st.integers(0, 2**64 - 1), min_size=1))
def test_fields_of_any_width_are_read_back(vbr_width, fixed_width, values):
    narrow = [value % 2**fixed_width for value in values]
    writer = Writer()
    with writer.block(30, width=fixed_width // 2 + 3):
        writer.record(1, values)
        for code, (encoding, width), items in (
            (2, (VBR, vbr_width), values),
            (3, (FIXED, fixed_width), narrow),
        ):
            put = writer.vbr if encoding == VBR else writer.fixed
            writer.abbreviation(code, (encoding, width), (FIXED, 0), (ARRAY,), (encoding, width))
            writer.entry(code + 2)
            put(items[0], width)
            writer.vbr(len(items))
            for item in items:
                put(item, width)
    assert read(writer.data).blocks[0].records == [
        (1, values),
        (2, [values[0], 0, *values]),
        (3, [narrow[0], 0, *narrow]),
    ]


def test_char6_becomes_ascii_and_a_blob_stays_bytes():
    writer = Writer()
    with writer.block(30):
        writer.abbreviation((FIXED, 3), (CHAR6,), (BLOB,))
        writer.entry(4)
        writer.fixed(5, 3)
        writer.fixed(63, 6)
        writer.blob(b"\xff\x00!")
    (block,) = read(writer.data).blocks
    assert (block.records, block.blobs) == ([(5, [ord("_")])], {0: b"\xff\x00!"})


def test_a_pair_is_read_as_each_file_would_be_alone():
    other = (PAIRS / "clang-build-path" / "b.bc").read_bytes()
    a, b = read_pair(RECORDED, other, Budget(100))
    assert write(a.blocks) == write(read(RECORDED).blocks)
    assert write(b.blocks) == write(read(other).blocks)
    assert a.blocks[1].children(12)[0].shares_content_with(b.blocks[1].children(12)[0])


def test_a_deferred_block_loads_as_it_would_have_been_read():
    stream, _ = read_pair(RECORDED, RECORDED, Budget(100), defer={12})
    deferred, plain = (side.blocks[1].children(12)[0] for side in (stream, read(RECORDED)))
    assert not deferred.records
    assert write([deferred.load()]) == write([plain])
    head = deferred.head(unwanted={7})
    assert head.records == plain.records[:2]
    skimmed, whole = (side.children(15)[0].records for side in (head, plain))
    assert sum(r[1][0] for r in skimmed if r[0] == 7) == sum(r[0] == 7 for r in whole) > 0
    assert [r for r in skimmed if r[0] != 7] == [r for r in whole if r[0] != 7]
    assert write(deferred.find(16)) == write(plain.children(16)) != write([])


@pytest.mark.parametrize("defer", [(), (30,)])
def test_equal_bytes_under_other_abbreviations_are_not_shared(defer):
    def stream(literal):
        writer = Writer()
        with writer.block(8):
            with writer.block(0):
                writer.record(1, [30])
                writer.abbreviation(1, literal)
            with writer.block(30):
                writer.entry(4)
        return bytes(writer.data)

    streams = read_pair(stream(5), stream(6), Budget(100), defer=defer)
    a, b = (side.blocks[0].blocks[1] for side in streams)
    assert not a.shares_content_with(b)
    assert (a.load().records, b.load().records) == ([(1, [5])], [(1, [6])])


def huge_operand_count(writer):
    writer.entry(3)
    writer.vbr(1)
    writer.vbr(2**60)


def huge_array(element, count=2**40, times=1):
    def build(writer):
        writer.abbreviation(1, (ARRAY,), element)
        for _ in range(times):
            writer.entry(4)
            writer.vbr(count)

    return build


def huge_blob(writer):
    writer.abbreviation(1, (BLOB,))
    writer.entry(4)
    writer.vbr(2**40)


def many_literals(writer):
    writer.abbreviation(*[1] * 250)
    for _ in range(20_000):
        writer.entry(4)


def many_abbreviations(writer):
    for number in range(100):
        writer.abbreviation(number, *[1] * 250)


def endless_number(writer):
    writer.entry(3)
    writer.fixed(2**600 - 1, 600)


def deep_nesting(writer):
    with ExitStack() as stack:
        for _ in range(5000):
            stack.enter_context(writer.block(30))


HOSTILE = {
    "operand count": (huge_operand_count, MalformedError),
    "array of bytes": (huge_array((FIXED, 8)), MalformedError),
    "array of zero-width items": (huge_array((FIXED, 0)), MalformedError),
    "many arrays of zero-width items": (huge_array((VBR, 0), 20_000, 5000), LimitError),
    "blob": (huge_blob, MalformedError),
    "literals": (many_literals, LimitError),
    "abbreviations": (many_abbreviations, LimitError),
    "fields": (lambda writer: writer.abbreviation(*[1] * 300), LimitError),
    "number": (endless_number, MalformedError),
    "nesting": (deep_nesting, LimitError),
    "undefined abbreviation": (lambda writer: writer.entry(9), MalformedError),
    "array of arrays": (lambda writer: writer.abbreviation(1, (ARRAY,), (ARRAY,)), MalformedError),
    "no code": (lambda writer: writer.abbreviation((BLOB,)), MalformedError),
    "one-bit chunks": (lambda writer: writer.abbreviation(1, (VBR, 1)), MalformedError),
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.slow
def test_hostile_input_is_refused_with_its_offset_in_little_memory(name):
    build, expected = HOSTILE[name]
    writer = Writer()
    with writer.block(30):
        build(writer)
    tracemalloc.start()
    try:
        with pytest.raises(expected) as caught:
            read(writer.data)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert 8 <= caught.value.offset <= len(writer.data)


def test_a_file_cut_inside_its_module_is_malformed():
    module = read(RECORDED).blocks[1]
    for size in range(module.start + 1, module.end, 97):
        with pytest.raises(MalformedError) as caught:
            read(RECORDED[:size])
        assert caught.value.offset <= size


def test_a_wrapper_that_points_past_the_end_is_malformed():
    wrapper = struct.pack("<5I", 0x0B17C0DE, 0, 20, len(RECORDED) + 1, 7)
    with pytest.raises(MalformedError, match="wrapper"):
        read(wrapper + RECORDED)


def test_a_spent_budget_stops_the_reading():
    with pytest.raises(BitcodeError, match="more than 0 seconds"):
        read_bitstream(RECORDED, Budget(0))
