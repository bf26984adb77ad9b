import struct
import subprocess
import tarfile
import zipfile

import pytest

import bitcode
from tests.support.artifacts import flipped, recorded, summaries
from tests.support.packs import tarred, zipped

OLD, NEW = recorded("spirv-constant-changed")
MEMBERS = {"shaders/ciel étoilé.spv": OLD, "notes.txt": b"one\n" * 20}
CHANGED = MEMBERS | {"shaders/ciel étoilé.spv": NEW}
WRITERS = {
    "stored": lambda members: zipped(members, zipfile.ZIP_STORED),
    "deflate": zipped,
    "bzip2": lambda members: zipped(members, zipfile.ZIP_BZIP2),
    "lzma": lambda members: zipped(members, zipfile.ZIP_LZMA),
    "streamed": lambda members: zipped(members, streamed=True),
    "zip64": lambda members: zipped(members, streamed=True, zip64=True),
    "application": lambda members: b"#!/usr/bin/python3\n" + zipped(members),
    "pax": tarred,
    "gnu": lambda members: tarred(members, tarfile.GNU_FORMAT),
}


def outlines(a, b):
    return [(f.kind, f.impact, f.record, *f.clues) for f in bitcode.compare(a, b).findings]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_member_is_compared_by_its_own_format(writer):
    a, b = map(WRITERS[writer], (MEMBERS, CHANGED))
    (finding,) = bitcode.compare(a, b).findings
    assert (finding.record, finding.member) == ("OpConstant", ("shaders/ciel étoilé.spv",))
    _, *held = bitcode.unpack(a)
    assert {each.name: each.data for each in held} == MEMBERS


@pytest.mark.parametrize("write", [zipped, tarred])
def test_order_is_encoding_unless_two_members_have_one_name(write):
    reverse = dict(reversed(MEMBERS.items()))
    assert outlines(write(MEMBERS), write(reverse)) == [("permuted", "encoding", "MEMBER", "order")]
    rivals = [("a/x", b"1"), ("./a/X", b"2")]
    assert outlines(write(rivals), write(rivals[::-1])) == [("permuted", "code", "MEMBER", "order")]


@pytest.mark.parametrize("write", [zipped, tarred])
def test_a_member_that_is_in_another_folder_or_on_one_side_is_code(write):
    assert outlines(write({"a/x": OLD}), write({"b/x": OLD})) == [("renamed", "code", "MEMBER")]
    assert outlines(write(MEMBERS), write(MEMBERS | {"x": b""})) == [("added", "code", "MEMBER")]


DATE = ("changed", "debug", "DATE", "date")
OWNER = ("changed", "debug", "OWNER", "owner")
MODE = ("changed", "debug", "MODE", "permissions")
TYPE = ("changed", "code", "FILE_TYPE")
ACCESS = ("changed", "code", "ACCESS", "permissions")
OTHER = ("unexplained", "unknown", "OTHER")


@pytest.mark.parametrize(
    ("write", "fields", "expected", "words"),
    [
        (zipped, {"date_time": (2020, 1, 2, 0, 0, 0)}, [DATE], "dates differ"),
        (zipped, {"extra": struct.pack("<2HBI", 0x5455, 5, 1, 86400)}, [DATE], "1970-01-02"),
        (zipped, {"extra": struct.pack("<2H2BHBH", 0x7875, 7, 1, 2, 7, 2, 8)}, [OWNER], "7:8"),
        (zipped, {"extra": struct.pack("<3H", 0xCAFE, 2, 1)}, [OTHER], "0xcafe"),
        (zipped, {"external_attr": 0o622 << 16}, [MODE], "600 → 622"),
        (zipped, {"external_attr": 0o700 << 16}, [ACCESS], "600 → 700"),
        (zipped, {"method": 0}, [("encoding", "encoding", "COMPRESSION", "compression")], "stored"),
        (zipped, {"streamed": True}, [("encoding", "encoding", "LAYOUT")], "same members"),
        (tarred, {"mtime": 1.25}, [DATE], "00:00:01.25 UTC"),
        (tarred, {"uid": 7, "uname": "ci"}, [OWNER], "0:0 → 7:0 (ci:)"),
        (tarred, {"mode": 0o664}, [MODE], "644 → 664"),
        (tarred, {"mode": 0o755}, [ACCESS], "644 → 755"),
        (tarred, {"mode": 0o640}, [ACCESS], "644 → 640"),
        (tarred, {"mode": 0}, [ACCESS], "644 → 000"),
        (tarred, {"mode": 0o1644}, [ACCESS], "644 → 1644"),
        (tarred, {"pax_headers": {"SCHILY.xattr.user.a": "b"}}, [OTHER], "xattr"),
    ],
)
def test_how_members_were_packed_is_told_apart_from_contents(write, fields, expected, words):
    a, b = write(MEMBERS), write(MEMBERS, **fields)
    assert outlines(a, b) == expected
    assert words in summaries(bitcode.compare(a, b))


@pytest.mark.parametrize("mode", [0o4755, 0o2755])
def test_the_owner_of_a_file_that_runs_as_its_owner_is_code(mode):
    assert ACCESS in outlines(*(tarred(MEMBERS, mode=mode, uid=n, gid=n) for n in (0, 1000)))
    owners = (struct.pack("<2H2BHBH", 0x7875, 7, 1, 2, n, 2, n) for n in (0, 1000))
    assert ACCESS in outlines(*(zipped(MEMBERS, external_attr=mode << 16, extra=x) for x in owners))


def test_a_device_is_named_in_words():
    a, b = (tarred({"tty": b""}, type=tarfile.CHRTYPE, devmajor=n) for n in (1, 5))
    assert "character device 1:0 → character device 5:0" in summaries(bitcode.compare(a, b))


def test_a_link_is_known_by_its_target():
    a, b = (tarred({"link": b""}, type=tarfile.SYMTYPE, linkname=to) for to in ("one", "two"))
    assert outlines(a, b) == [TYPE]
    assert [held.data for held in bitcode.unpack(a)][1:] == [b"(a link to one)"]


def test_what_gnu_tar_writes_on_two_days_differs_only_in_dates(tmp_path):
    (tmp_path / ("long" * 40)).write_bytes(OLD)
    command = ["tar", "-C", tmp_path, "--format=posix", "-czf", "-", "."]
    a, b = (subprocess.check_output([*command, f"--mtime=2020-01-0{day}"]) for day in (1, 2))
    assert outlines(a, b) == [DATE]


def test_a_name_in_utf_8_is_read_as_such_though_the_zip_does_not_say_so():
    unmarked = zipped({"ciel__.spv": OLD}).replace(b"ciel__", "cielé".encode())
    assert [held.name for held in bitcode.unpack(unmarked)] == ["", "cielé.spv"]
    assert outlines(unmarked, zipped({"cielé.spv": OLD})) == [OTHER]


def test_a_damaged_member_is_unknown_and_leaves_the_others_explained():
    a, b = zipped(MEMBERS), zipped(CHANGED)
    b = flipped(b, b.index(b"PK\1\2") - 3)
    comparison = bitcode.compare(a, b)
    assert [f.impact for f in comparison.findings] == ["unknown", "code"]
    assert "in notes.txt: cannot be unpacked" in summaries(comparison)
    assert [bool(held.error) for held in bitcode.unpack(b)] == [False, False, True]


@pytest.mark.parametrize("write", [zipped, tarred])
def test_bytes_that_belong_to_no_member_are_unknown(write):
    a = write(MEMBERS)
    assert bitcode.compare(a, a + b"hidden").impact == "unknown"
    assert "belong to no member" in next(bitcode.unpack(a + b"hidden")).error


def test_of_many_members_that_differ_each_is_named():
    a, b = (zipped({f"{n}.txt": b"%d\n" % (n + more) for n in range(99)}) for more in (0, 1))
    findings = bitcode.compare(a, b).findings
    assert len(findings) < 20
    assert len({name for f in findings for name in (*f.member, *f.also_in)}) == 99
