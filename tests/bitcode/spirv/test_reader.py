import re
import struct
from itertools import product

import pytest

import bitcode
from bitcode.budget import Budget
from bitcode.spirv import reader
from bitcode.spirv.module import read_module
from tests.support.artifacts import RAYS, SURFACE, compiled
from tests.support.spirv import disassemble

HEADER = struct.pack("<5I", reader.MAGIC, 0x10000, 0, 100_000, 0)


def instruction(opcode, *words):
    return struct.pack(f"<HH{len(words)}I", opcode, 1 + len(words), *words)


@pytest.mark.parametrize(
    "command",
    [
        f"{SURFACE} -spirv -O0 -Zi",
        f"{SURFACE} -spirv -O0 -fspv-debug=rich",
        f"{SURFACE} -spirv -fspv-debug=vulkan-with-source",
        f"{RAYS} -spirv -fspv-target-env=vulkan1.2",
    ],
)
def test_the_reader_finds_the_ids_that_spirv_dis_finds(command):
    data = compiled(command)
    ours = [
        [*filter(None, [each.result]), *each.refs]
        for each in read_module(data, Budget(60)).instructions
    ]
    unquoted = (re.sub(r'"(?:[^"\\]|\\.)*"', "", line) for line in disassemble(data))
    assert ours == [[*map(int, re.findall(r"%(\d+)", line))] for line in unquoted]
    assert bitcode.inspect(data).record_count == len(ours)


@pytest.mark.parametrize(
    ("body", "message", "offset"),
    [
        (b"\0", "cut short", 21),
        (bytes(4), "empty or cut short", 20),
        (instruction(19, 1)[:4], "empty or cut short", 20),
        (instruction(19, 1) * 2, "defined twice", 28),
        (instruction(19, 100_000), "outside the module's bound", 24),
        (instruction(7, 1, 0x41414141), "no end", 28),
        (instruction(7, 1, 0x00410041), "padded with something other", 28),
    ],
)
def test_a_broken_module_is_refused_with_the_offset(body, message, offset):
    with pytest.raises(bitcode.MalformedError, match=message) as caught:
        bitcode.inspect(HEADER + body)
    assert caught.value.offset == offset


def test_too_many_instructions_are_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_INSTRUCTIONS", 10)
    with pytest.raises(bitcode.LimitError, match="10 instructions"):
        bitcode.inspect(HEADER + instruction(0) * 11)


def test_a_long_chain_of_types_needs_no_recursion():
    chain = b"".join(instruction(29, id_ + 1, id_) for id_ in range(1, 5000))
    decoration = instruction(71, 5000, 6, 4)
    a, b = (HEADER + decoration + instruction(22, 1, width) + chain for width in (32, 64))
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.impact, finding.summary) == ("code", "changed: OpTypeFloat 32 → 64")


def test_operands_after_an_unknown_enumerant_are_shown_raw():
    pointer, variable = instruction(32, 2, 0xBEEF, 1), instruction(59, 2, 3, 6)
    (section,) = bitcode.inspect(HEADER + pointer + variable, records=True).sections
    assert section.records == ("%2 = OpTypePointer 48879 0x1", "%3 = OpVariable %2 Private")


def test_a_type_that_contains_itself_is_compared_and_shown():
    a, b = (HEADER + instruction(23, 1, 1, count) for count in (2, 3))
    assert bitcode.compare(a, b).impact == "code"


def test_the_quick_decoding_of_any_opcode_agrees_with_the_general_one():
    quick = 0
    for opcode, count in product(reader.CORE, range(8)):
        data = HEADER + instruction(opcode, *range(1, count + 1))
        decoder = reader.Decoder(*reader.read_words(data))
        if found := decoder._decode_fixed(5, 6 + count):
            assert found == decoder._decode(5, 6 + count)
            quick += 1
    assert quick > 1000
