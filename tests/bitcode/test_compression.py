import gzip
import struct
import zlib

import pytest

import bitcode
from bitcode import budget
from tests.support.artifacts import patched, recorded, summaries
from tests.support.packs import COMPRESSORS, packed, zipped

OLD, NEW = recorded("spirv-constant-changed")


@pytest.mark.parametrize("name", COMPRESSORS)
def test_contents_are_told_apart_from_the_level_of_compression(name):
    compress = COMPRESSORS[name]
    (finding,) = bitcode.compare(compress(OLD), compress(NEW)).findings
    assert finding.record == "OpConstant"
    (finding,) = bitcode.compare(compress(OLD, 1), compress(OLD, 5)).findings
    assert (finding.impact, finding.part, finding.clues) == ("encoding", name, ("compression",))
    assert bitcode.inspect(compress(OLD)).format == f"spirv-{name}"


@pytest.mark.parametrize("name", COMPRESSORS)
def test_what_follows_a_stream_or_is_cut_from_it_is_unknown(name):
    a = COMPRESSORS[name](OLD)
    comparison = bitcode.compare(a, a + b"more")
    assert comparison.impact == "unknown"
    assert summaries(comparison).endswith(f"outside the {name} stream: only B has 4 bytes")
    assert "cut short" in summaries(bitcode.compare(a, a[:-1]))


@pytest.mark.parametrize("name", ["gzip", "xz", "bzip2", "zstd", "lz4"])
def test_streams_in_a_row_are_one_file(name):
    compress = COMPRESSORS[name]
    comparison = bitcode.compare(compress(OLD), compress(NEW[:99]) + compress(NEW[99:]))
    assert [finding.record for finding in comparison.findings] == ["OpConstant"]


def test_the_date_in_a_gzip_header_is_called_a_date():
    a, b = (gzip.compress(OLD, mtime=1_700_049_600 + late) for late in (0, 2))
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.impact, finding.clues) == ("debug", ("date",))
    assert finding.summary.startswith("the date in the gzip header differs: 2023-11-15 12:00:00")


def test_a_file_that_only_starts_like_zlib_is_still_searched():
    a, b = (struct.pack("<I", 0x178) + packed({"sky.spv": data}) for data in (OLD, NEW))
    assert bitcode.compare(a, b).findings[0].member == ("sky.spv",)


@pytest.mark.parametrize("name", [*COMPRESSORS, "zip"])
def test_a_bomb_is_refused(name, monkeypatch):
    monkeypatch.setattr(budget, "_UNPACKED_BYTES", 1 << 20)
    compress = COMPRESSORS.get(name, lambda data: zipped({"a": data, "b": data}))
    a, b = (compress(bytes(6 << 20) + end) for end in (b"a", b"b"))
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "unknown"
    assert "unpack to more than the limit" in summaries(comparison)
    with pytest.raises(bitcode.LimitError):
        list(bitcode.unpack(a))


def test_a_zip_member_is_unpacked_no_further_than_its_stated_size():
    bomb = zipped({"a": bytes(1 << 20)})
    for size, words in ((9, "its stated size"), (3 << 30, "limit of 256 MiB")):
        lying = patched(bomb, bomb.index(b"PK\1\2") + 24, struct.pack("<I", size))
        assert words in summaries(bitcode.compare(bomb, lying))


def test_streams_within_streams_end_at_the_limit_of_depth():
    a, b = OLD, NEW
    for _ in range(14):
        a, b = zlib.compress(a), zlib.compress(b)
    assert "more than 12 deep" in summaries(bitcode.compare(a, b))
    with pytest.raises(bitcode.LimitError, match="more than 12 deep"):
        bitcode.inspect(a)
