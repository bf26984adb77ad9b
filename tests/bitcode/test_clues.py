import struct
from random import Random
from uuid import UUID

import pytest

import bitcode
from tests.support.artifacts import summaries

ONE, TWO = (
    UUID("0b7e6d1c-52aa-4f0e-9c31-7d20c5e8a4f6"),
    UUID("d93f28b4-e107-4a65-b8d2-16f4a09b3c7e"),
)
NOON = 1_700_049_600


def said(a, b):
    comparison = bitcode.compare(*(b"\1\0\2\0" * 90 + x + b"\0\3" * 300 for x in (a, b)))
    assert comparison.impact == "unknown"
    return summaries(comparison)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (b"/home/one/x.c", b"/home/two/x.c", "a path differs: /home/one/x.c → /home/two/x.c"),
        (rb"C:\my work\a", rb"D:\ci\a", r"a path differs: C:\my work\a → D:\ci\a"),
        (b"2024-05-01T10:00:07", b"2024-05-01T10:00:09", "timestamp differs: 2024-05-01T10:00:07"),
        (b"Mar  3 2025", b"Mar 14 2025", "a timestamp differs: Mar  3 2025 → Mar 14 2025"),
        (b"at 1700049600", b"at 1700049633", "a timestamp differs: 1700049600"),
        (str(ONE).encode(), str(TWO).encode(), f"a UUID differs: {ONE} → {TWO}"),
        (b"AB3k", b"CB3k", "may hold a timestamp: 2026-12-29"),
        (ONE.bytes, TWO.bytes, f"0x168 may hold a UUID: {ONE} → {TWO}"),
        (ONE.bytes_le, TWO.bytes_le, f"a UUID: {ONE} → {TWO}"),
        *(
            (
                *(struct.pack(layout, (NOON + late + epoch) * ticks) for late in (0, 2)),
                "0x168 may hold a timestamp: 2023-11-15 12:00:00 → 2023-11-15 12:00:02 UTC",
            )
            for layout, ticks, epoch in [
                ("<I", 1, 0),
                (">I", 1, 0),
                ("<Q", 10**9, 0),
                ("<Q", 10**7, 11_644_473_600),
            ]
        ),
    ],
    ids=range(13),
)
def test_bytes_in_no_known_format_are_named_for_what_they_look_like(a, b, words):
    assert words in said(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (b"the colour is grey", b"the colour is gray"),
        (b"/usr/lib/x\0\7", b"/usr/lib/x\0\5"),
        (Random(1).randbytes(3000), Random(2).randbytes(3000)),
        # Two multipliers of hash functions, which would be dates in 2027 and 2022.
        (struct.pack("<I", 0x6C078965), struct.pack("<I", 0x631EA2D5)),
        (struct.pack("<I", 0x7FEB352D), struct.pack("<I", 0x7FEB352E)),
        (b"seed 1812433253", b"seed 1540483477"),
        # Nanoseconds within one second, which would be printed as two equal dates.
        (struct.pack("<Q", NOON * 10**9), struct.pack("<Q", NOON * 10**9 + 5)),
        (b"\0neg\\", b"\0add\\"),
    ],
    ids=range(8),
)
def test_other_bytes_get_no_clue(a, b):
    assert said(a, b).count(";") == 1


def test_text_gets_the_clue_beside_its_line():
    comparison = bitcode.compare(b"x\n// built 09:15:02\n", b"x\n// built 09:15:04\n")
    assert summaries(comparison).endswith("a timestamp differs: 09:15:02 → 09:15:04")
    assert comparison.findings[0].clues == (bitcode.Clue.DATE,)
