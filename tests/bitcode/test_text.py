import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitcode
from bitcode import Impact, text
from bitcode.text import compare_text


def compared(a, b):
    return compare_text(a, b, part="SRCI", record="SOURCE", name="x.hlsl", impact=Impact.DEBUG)


def test_a_changed_line_comes_with_its_number_and_its_neighbours():
    (finding,) = compared("a\nb\nc\nd = 1;\ne\n", "a\nb\nc\nd = 2;\ne\n")
    assert finding.summary == "x.hlsl differs in 1 line: line 4, `d = 1;` → `d = 2;`"
    assert finding.clues == ("source",)
    assert [(row.a, row.b_index, row.context) for row in finding.rows] == [
        ("b", 2, True),
        ("c", 3, True),
        ("d = 1;", 4, False),
        ("e", 5, True),
    ]


def test_line_endings_are_named_instead_of_every_line():
    (finding,) = compared("a\nb\n", "\ufeffa\r\nb\r\n")
    assert (
        "LF line endings in A and CRLF line endings and a byte order mark in B" in finding.summary
    )


def test_a_long_line_is_clipped_around_its_change():
    (finding,) = compared("x" * 9000 + "old" + "y" * 9000, "x" * 9000 + "new" + "y" * 9000)
    assert "old" in finding.summary
    assert "new" in finding.rows[0].b
    assert len(finding.rows[0].b) < 500


def test_too_many_lines_are_compared_as_bytes(monkeypatch):
    monkeypatch.setattr(text, "MAX_LINES", 3)
    (finding,) = compared("a\n" * 5, "a\n" * 4 + "b\n")
    assert finding.summary == "x.hlsl has more than 3 lines; bytes differ at 0x8"


@pytest.mark.parametrize(
    ("a", "b", "kinds"),
    [
        ("fn a {\n  1\n}\nfn b {\n  2\n}\n", "fn b {\n  2\n}\nfn a {\n  1\n}\n", ["permuted"]),
        ('[\n"a",\n"b"\n]\n', '[\n"b",\n"a"\n]\n', ["permuted"]),
        ("libs = one two three\n", "libs = three one two\n", ["permuted"]),
        ("v1\na\nb\nc\nd\n", "v2\nd\nc\nb\na\n", ["permuted", "changed"]),
        ("a\nb\n", "a,\nb\n", ["changed"]),
        ("a\nb\nb\n", "b\na\na\n", ["permuted", "changed"]),
    ],
)
def test_the_same_lines_or_words_in_another_order_are_permuted(a, b, kinds):
    comparison = bitcode.compare(a.encode(), b.encode())
    assert (comparison.impact, [f.kind for f in comparison.findings]) == ("unknown", kinds)
    assert ("order" in comparison.findings[0].clues) == ("permuted" in kinds)


def test_a_change_deep_in_a_long_text_has_its_own_line_number():
    half = b"a line\n" * 200_000
    (finding,) = bitcode.compare(half + b"x = 1\n" + half, half + b"x = 2\n" + half).findings
    assert finding.summary == "the text differs in 1 line: line 200001, `x = 1` → `x = 2`"


lines = st.lists(st.sampled_from(["a", "b", "c", ""]), min_size=1, max_size=12)


@given(lines, lines)
def test_the_lines_that_are_not_reported_are_the_same_on_both_sides(a, b):
    rows = [row for finding in compared("\n".join(a), "\n".join(b)) for row in finding.rows]
    gone = {row.a_index for row in rows if not row.context}
    new = {row.b_index for row in rows if not row.context}
    kept = [line for number, line in enumerate(a, 1) if number not in gone]
    assert kept == [line for number, line in enumerate(b, 1) if number not in new]
    assert all(a[row.a_index - 1] == b[row.b_index - 1] for row in rows if row.context)
