import gzip
import hashlib
import io
import re
import struct
import tarfile
import zipfile
from array import array
from random import Random

import pytest

import bitcode
from bitcode import packs
from bitcode.budget import Budget
from tests.support.artifacts import SURFACE, compiled, patched, recorded, summaries
from tests.support.packs import COMPRESSORS, as_arrays, packed, tarred, zipped
from tests.support.tools import PAIRS

OLD, NEW = recorded("spirv-constant-changed")
DEBUG = recorded("dxil-debug-permuted")
EVERY_SHADER = [
    path.read_bytes() for end in ("dxil", "spv", "bc") for path in sorted(PAIRS.glob(f"*/a.{end}"))
]


def outlines(a, b):
    return [(f.kind, f.impact, f.part) for f in bitcode.compare(a, b).findings]


def big_endian(module):
    words = array("I", module)
    words.byteswap()
    return words.tobytes()


@pytest.mark.parametrize("most_filling", [0, 40])
def test_each_shader_is_found_whole_at_any_alignment(most_filling, monkeypatch):
    monkeypatch.setattr(packs, "CHUNK", 1000)
    monkeypatch.setattr(packs, "_SPIRV_BLOCK", 64)
    random, data, expected = Random(1), b"\0", []
    wrapped = struct.pack("<5I", 0x0B17C0DE, 0, 20, len(EVERY_SHADER[-1]), 7) + EVERY_SHADER[-1]
    squeezed = [COMPRESSORS[name](OLD) for name in ("gzip", "zstd", "lz4", "zlib")]
    for shader in (*EVERY_SHADER, big_endian(OLD), wrapped, *squeezed):
        data += random.randbytes(random.randint(0, most_filling))
        expected.append((len(data), len(data) + len(shader)))
        data += shader
    assert packs.find_shaders(data, Budget(60)) == expected


def test_a_magic_number_alone_is_no_shader():
    decoys = [magic + bytes(40) for magic in packs.SHADER_MAGICS]
    data = b"\0".join([*decoys, COMPRESSORS["gzip"](b"text"), DEBUG[0][:99]])
    assert packs.find_shaders(data, Budget(60)) == []


def test_a_shader_keeps_its_impact_only_while_the_bytes_round_it_are_equal():
    a, b = (packed({"sky.spv": OLD, "sea.dxil": data}) for data in DEBUG)
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "debug"
    assert {finding.member for finding in comparison.findings} == {("sea.dxil",)}
    comparison = bitcode.compare(a + b"\7", b + b"\x08")
    assert comparison.impact == "unknown"
    assert f"bytes differ at {len(a):#x}" in summaries(comparison, "pack")
    assert "global.kFloor" in summaries(comparison, "ILDB")


def test_shaders_are_paired_by_name_before_content():
    a, b = packed({"one.spv": OLD, "two.spv": NEW}), packed({"one.spv": NEW, "two.spv": OLD})
    assert outlines(a, b) == [("changed", "code", "globals")] * 2


def test_a_table_names_the_shaders_whose_offsets_it_gives():
    table = struct.pack("<I12sI12sI", 2, b"sea", 36 + len(OLD), b"sky", 36)
    assert [held.name for held in bitcode.unpack(table + OLD + NEW)] == ["", "sky", "sea"]


def test_shaders_with_no_name_are_paired_by_content_and_a_move_is_code():
    a, b = b"\0" + OLD + DEBUG[0], b"\0" + DEBUG[0] + OLD
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.kind, finding.impact, finding.clues) == ("permuted", "code", ("order",))
    assert finding.summary.startswith("shaders that only moved")


def test_shaders_that_both_moved_and_changed_still_find_their_partners():
    before, after = (compiled(f"{SURFACE} -spirv -DGAIN={gain}") for gain in (2.5, 3.5))
    a, b = b"\0\1" + OLD + before + DEBUG[0], b"\0\2" + DEBUG[1] + after + NEW
    comparison = bitcode.compare(a, b)
    about_first = [f.record for f in comparison.findings if f.member == ("shader 1 at 0x2",)]
    assert about_first == ["OpConstant"]
    assert "global.kFloor" in summaries(comparison, "ILDB")


def test_one_of_many_equal_shaders_that_differs_has_not_moved():
    a, b = b"\0" + DEBUG[0] + DEBUG[0] + DEBUG[1], b"\0" + DEBUG[1] + DEBUG[0] + DEBUG[0]
    assert bitcode.compare(a, b).impact == "debug"


@pytest.mark.parametrize("first", [OLD, DEBUG[0], EVERY_SHADER[-1]], ids=["spirv", "dxil", "llvm"])
def test_a_pack_may_start_with_a_shader(first):
    a, b = (first + data + b"table" for data in DEBUG)
    assert bitcode.compare(a, b).impact == "debug"
    assert [held.data for held in bitcode.unpack(a) if held.is_shader] == [first, DEBUG[0]]


def test_a_file_that_only_starts_like_an_archive_is_unknown_and_still_searched():
    a, b = (b"PK\3\4" + data for data in DEBUG)
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "unknown"
    assert "global.kFloor" in summaries(comparison, "ILDB")
    assert [(held.format, bool(held.error)) for held in bitcode.unpack(a)] == [
        ("zip", True),
        ("dxbc", False),
    ]


def test_a_shader_on_one_side_is_named():
    a, b = packed({"sky.spv": OLD}), packed({"new.spv": NEW, "sky.spv": OLD})
    assert "shaders only in B: new.spv" in summaries(bitcode.compare(a, b))


def test_the_time_in_a_packs_header_is_pointed_out():
    a, b = (b"SPAK" + struct.pack("<Q", (1_700_049_600 + s) * 1000) + OLD for s in (0, 86_400))
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.impact, finding.clues) == ("unknown", ("date",))


def nested(shader):
    inner = {"sky.h": as_arrays({"sky": shader}), "game.pak": packed({"sea.spv": shader})}
    return zipped({"data.tgz": COMPRESSORS["gzip"](tarred(inner))})


def test_a_finding_gives_the_names_that_lead_to_its_shader():
    findings = bitcode.compare(nested(OLD), nested(NEW)).findings
    assert [finding.summary.partition(":")[0] for finding in findings] == [
        "in data.tgz > sky.h > sky",
        "in data.tgz > game.pak > sea.spv",
    ]
    assert findings[1].member == ("data.tgz", "game.pak", "sea.spv")


def test_unpack_yields_all_that_a_file_holds():
    held = list(bitcode.unpack(nested(OLD)))
    assert [(each.depth, each.name, each.format, each.is_archive) for each in held] == [
        (0, "", "zip", True),
        (1, "data.tgz", "gzip", True),
        (2, "data.tgz", "tar", True),
        (3, "data.tgz > sky.h", "source", False),
        (4, "data.tgz > sky.h > sky", "spirv", False),
        (3, "data.tgz > game.pak", "unknown", False),
        (4, "data.tgz > game.pak > sea.spv", "spirv", False),
    ]
    assert {each.sha256 for each in held if each.is_shader} == {hashlib.sha256(OLD).hexdigest()}


def changed_byte(data, random):
    at = random.randrange(len(data))
    return at, patched(data, at, bytes([data[at] ^ random.randrange(1, 256)]))


def contents(data):
    """What a user gets from the file, as other code than ours unpacks it; None if it cannot."""
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return {name: contents(archive.read(name)) for name in archive.namelist()}
        if data.startswith(b"\x1f\x8b"):
            return contents(gzip.decompress(data))
        if data[257:262] == b"ustar":
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                return {each.name: contents(archive.extractfile(each).read()) for each in archive}
    except Exception:
        return None
    return data


LAYERS = [
    lambda data: packed({"sky.bin": data}),
    lambda data: tarred({"é" * 60: data, "x": b"\0"}).rstrip(b"\0") + bytes(1536),
    COMPRESSORS["gzip"],
    lambda data: zipped({"a/b.tgz": data, "c": b"\0"}, streamed=True, zip64=True),
    lambda data: zipped({"inner.zip": data}, zipfile.ZIP_STORED),
]


@pytest.mark.parametrize("layer", range(len(LAYERS) + 1))
def test_one_changed_byte_at_any_depth_is_accounted_for(layer):
    """It is harmless only if the user gets the same files, or in the shader only if it is there."""

    def wrapped(data, layers):
        for wrap in layers:
            data = wrap(data)
        return data

    random = Random(layer)
    inner = wrapped(OLD, LAYERS[:layer])
    a = wrapped(inner, LAYERS[layer:])
    for _ in range(120):
        at, edited = changed_byte(inner, random)
        b = wrapped(edited, LAYERS[layer:])
        comparison = bitcode.compare(a, b)
        assert not comparison.identical
        assert "failed with" not in summaries(comparison), at
        if comparison.impact.rank < bitcode.Impact.CODE.rank and contents(a) != contents(b):
            old, new = ([h.data for h in bitcode.unpack(x) if h.is_shader] for x in (a, b))
            assert layer < 2, at
            assert old != new, at
            assert bitcode.compare(old[0], new[0]).impact == comparison.impact, at


def tokens(source):
    words = re.findall(rb"\w+|\S", source)
    return [int(word.rstrip(b"uUlL"), 0) if word[:1].isdigit() else word for word in words]


def test_one_changed_byte_of_a_source_is_harmless_only_as_spacing():
    random = Random(1)
    a = as_arrays({"sky": bytes(range(30)), "sea": b"\0\1" * 9})
    for _ in range(400):
        at, b = changed_byte(a, random)
        if bitcode.compare(a, b).impact.rank < bitcode.Impact.CODE.rank:
            assert tokens(a) == tokens(b), at
