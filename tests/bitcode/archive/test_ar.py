from random import Random

import pytest

import bitcode
from bitcode import budget
from bitcode.archive.ar import read_ar
from bitcode.budget import Budget
from tests.support.artifacts import flipped, patched, recorded, statuses, summaries
from tests.support.objects import archived, built

LONG = "a_name_too_long_for_the_header.o"
LAYOUTS = ["--format=gnu", "--format=bsd", "--format=coff"]


def members(*edit):
    return {LONG: built("-c", *edit), "other.o": built("-c -xc++"), "notes.txt": b"odd"}


def outlines(comparison):
    return [(finding.kind, finding.impact, finding.record) for finding in comparison.findings]


def header_of(data, name):
    return next(m.offset for m in read_ar(data, Budget(60)).members if m.name == name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_difference_is_explained_inside_its_member(layout):
    a, b = archived(members(), layout), archived(members(("77", "91")), layout)
    (finding,) = bitcode.compare(a, b).findings
    assert finding.summary.startswith(f"in {LONG}: functions whose code differs: level")
    assert (finding.part, finding.member) == (".text", (LONG,))


def test_a_member_of_bitcode_keeps_its_impact():
    a, b = (archived({"unit.o": data}) for data in recorded("clang-build-path"))
    assert bitcode.compare(a, b).impact == "debug"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_members_in_another_order_are_code_and_the_symbol_table_follows(layout):
    a, b = archived(members(), layout), archived(dict(reversed(members().items())), layout)
    comparison = bitcode.compare(a, b)
    assert outlines(comparison)[0] == ("permuted", "code", "MEMBER")
    assert statuses(comparison) == {
        "members": "identical",
        "archive": "different",
        "index": "derived",
    }


@pytest.mark.parametrize(
    ("at", "text", "record", "words"),
    [
        (16, b"1700049600", "DATE", "other.o 0 → 2023-11-15 12:00:00 UTC"),
        (28, b"1000", "OWNER", "other.o 0:0 → 1000:0"),
        (40, b"755", "MODE", "other.o 644 → 755"),
    ],
)
def test_dates_owners_and_modes_are_told_apart_from_contents(at, text, record, words):
    a = archived(members())
    comparison = bitcode.compare(a, patched(a, header_of(a, "other.o") + at, text))
    assert outlines(comparison) == [("changed", "debug", record)]
    assert summaries(comparison).endswith(words)


def test_a_symbol_table_that_differs_by_itself_is_code():
    a = archived(members())
    for b in (archived(members(), modifiers="rcDS"), a.replace(b"level", b"lever", 1)):
        assert outlines(bitcode.compare(a, b)) == [("changed", "code", "SYMBOL_INDEX")]


def test_a_member_on_one_side_is_named():
    comparison = bitcode.compare(archived(members()), archived(members() | {"new.txt": b"x"}))
    assert (comparison.impact, summaries(comparison)) == ("code", "members only in B: new.txt")


@pytest.mark.parametrize(
    ("name", "hashes"),
    [
        ("lib-{0}.lib.{0}-cgu.0.rcgu.o", ["6c3ebf7d2bc46acd", "5cd4fd8252445305"]),
        ("lib.{0}.rcgu.o", ["3kq0z8h1w6m2t9xv4n7c5ybdr", "9d2mw0xq7h4ktz1c8v5nb6yr3"]),
    ],
)
def test_a_member_under_another_hash_is_renamed_and_still_compared(name, hashes):
    a = archived({name.format(hashes[0]): built("-c")})
    b = archived({name.format(hashes[1]): built("-c", ("77", "91"))})
    comparison = bitcode.compare(a, b)
    assert outlines(comparison) == [("changed", "code", "FUNCTION"), ("renamed", "code", "MEMBER")]
    assert "<hash>" in summaries(comparison, "archive")


def test_many_members_that_differ_alike_share_a_finding():
    a, b = (archived({f"{n}.txt": text for n in range(40)}) for text in (b"a\n", b"a\r\n"))
    (finding,) = bitcode.compare(a, b).findings
    assert finding.summary.endswith("and likewise in 39 more members")
    assert "39.txt" in finding.also_in


def test_a_broken_member_leaves_the_others_explained():
    b = members(("77", "91")) | {"other.o": built("-c -xc++")[:-9]}
    comparison = bitcode.compare(*(archived(side, modifiers="rcDS") for side in (members(), b)))
    assert comparison.impact == "unknown"
    assert "in other.o: cannot be explained" in summaries(comparison)
    assert "level" in summaries(comparison, ".text")


def test_nesting_and_size_are_limited(monkeypatch):
    sides = b"a\n", b"a\r\n"
    for impact in ["encoding"] * 12 + ["unknown"]:
        sides = [archived({"inner": side}, modifiers="rcDS") for side in sides]
        assert bitcode.compare(*sides).impact == impact
    monkeypatch.setattr(budget, "MAX_MEMBERS", 1)
    with pytest.raises(bitcode.LimitError, match="more than 1 files"):
        bitcode.inspect(archived(members()))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_flipped_bit_outside_the_members_is_lost(layout):
    a, b = (archived({LONG: built("-c"), "z": text}, layout) for text in (b"a\n", b"a\r\n"))
    random = Random(1)
    for at in range(b.index(b"\x7fELF")):
        comparison = bitcode.compare(a, flipped(b, at, random.randrange(8)))
        assert {finding.part for finding in comparison.findings} != {"text"}, at
        assert "failed with" not in summaries(comparison)


def test_inspect_lists_each_member_with_its_symbols():
    first, _, last = bitcode.inspect(archived(members()), records=True).sections
    assert (first.name, sorted(first.records)) == (LONG, ["banner", "idle", "level", "table"])
    assert (last.size, last.record_counts) == (3, ())
