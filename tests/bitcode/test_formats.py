import json
import tomllib
from dataclasses import asdict

import pytest

import bitcode
from bitcode import formats
from tests.support.artifacts import parts_of, recorded, statuses, summaries
from tests.support.tools import PAIRS

CASES = tomllib.loads((PAIRS / "cases.toml").read_text())


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "impact" in case])
def test_a_recorded_pair_is_explained_as_its_case_says(name):
    case, (a, b) = CASES[name], recorded(name)
    comparison = bitcode.compare(a, b)
    kinds = {finding.kind for finding in comparison.findings}
    assert comparison.impact == bitcode.compare(b, a).impact == case["impact"]
    assert kinds >= set(case.get("kinds", []))
    assert not kinds & {"unexplained", *case.get("never", [])}
    assert len(comparison.findings) <= 50
    text = json.dumps(asdict(comparison)["findings"])
    assert [word for word in case.get("mentions", []) if word not in text] == []
    if a.startswith(b"DXBC"):
        status, others = statuses(comparison), parts_of(b)
        for part, data in parts_of(a).items():
            assert (status[part] == "identical") == (data == others[part])
        assert all(status[part] == "derived" for part in case.get("derived", []))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "lints" in case])
def test_recorded_files_are_linted_as_their_case_says(name):
    case = CASES[name]
    files = {file: (PAIRS / name / file).read_bytes() for file in case["inspect"]}
    lints = bitcode.lint(bitcode.lint_facts(data, file) for file, data in files.items())
    assert {lint.rule for lint in lints} == set(case["lints"])
    assert all(any(word in lint.summary for lint in lints) for word in case["mentions"])


def test_every_function_that_the_table_of_formats_names_exists():
    for row in formats.FORMATS:
        for function in filter(
            None, (row.compare, row.inspect, row.lint_facts, row.has_debug_info)
        ):
            assert callable(formats._load(function))


@pytest.mark.parametrize(
    ("a", "b", "impact", "words"),
    [
        (b"x = 1\n", b"x = 2\n", "unknown", "`x = 1` → `x = 2`"),
        (b"x = 1\n", b"x = 1\r\n", "encoding", "CRLF"),
        (b"x = 1\n", b"\xef\xbb\xbfx = 1\r\n", "encoding", "byte order mark in B"),
        (b"\0abc", b"\0aXYbc", "unknown", "at 0x2, 0 bytes in A became 2 in B"),
        (bytes(9000), b"\0\1\1" + bytes(8996) + b"\1", "unknown", "differ at 0x1-0x2, 0x2327"),
        (b"DXBC", b"BC\xc0\xde", "unknown", "A is a DXBC container and B is LLVM bitcode"),
        (bytes(20), bytes(19) + b"\1", "unknown", "a shader hash: compare the shaders"),
        (b"", b"DXBC", "unknown", "A is empty"),
    ],
    ids=range(8),
)
def test_other_files_get_a_text_diff_or_byte_ranges(a, b, impact, words):
    comparison = bitcode.compare(a, b)
    assert comparison.impact == impact
    assert words in summaries(comparison)


@pytest.mark.parametrize("name", ["dxil-debug-permuted", "spirv-renumbered", "link-order"])
def test_a_spent_budget_gives_unknown_and_the_reason(name):
    comparison = bitcode.compare(*recorded(name), seconds=0)
    assert (comparison.identical, comparison.impact) == (False, "unknown")
    assert "more than 0 seconds" in summaries(comparison)


def test_files_that_cannot_be_read_have_no_lints_and_no_debug_info():
    for data in (b"", b"DXBC", b"BC\xc0\xde\xff", b"\x03\x02\x23\x07", b"text"):
        assert bitcode.lint_facts(data, "x") == bitcode.LintFacts("x")
        assert not bitcode.has_debug_info(data)
        with pytest.raises(bitcode.BitcodeError):
            bitcode.inspect(data)


def test_merging_names_each_output_and_puts_the_worst_first():
    debug, code = (
        bitcode.compare(*recorded(n)) for n in ("dxil-debug-part-added", "spirv-constant-changed")
    )
    merged = bitcode.merge([("pdb", debug), ("same", bitcode.compare(b"", b"")), ("object", code)])
    assert (merged.identical, merged.impact, merged.findings[0].output) == (False, "code", "object")
    assert {part.output for part in merged.parts} == {"pdb", "object"}
