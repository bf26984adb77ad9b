import struct

import pytest

import bitcode
from bitcode.dxbc.container import read_container
from bitcode.dxbc.hashes import compress, is_signed, padded
from tests.support.artifacts import (
    RAYS,
    SURFACE,
    compiled,
    container,
    flipped,
    parts_of,
    patched,
    recorded,
    statuses,
    summaries,
)

ROOTED = f"{SURFACE} -DSIGNED"
DEBUG = f"{SURFACE} -Zi -Qembed_debug"
COMMENT = ("a knob", "a dial")


def signed(data):
    message, state = padded(data[20:]), bytes.fromhex("0123456789abcdeffedcba9876543210")
    for at in range(0, len(message), 64):
        state = compress(state, message[at : at + 64])
    return patched(data, 4, state)


def with_part(data, name, content):
    return container(parts_of(data) | {name: content})


@pytest.mark.parametrize(
    ("base", "flag", "part", "words"),
    [
        (SURFACE, "-DSLOT=t3", "PSV0", "register 0 → 3"),
        (SURFACE, "-DSEMANTIC=COLOR2", "ISG1", "only in B: COLOR2: register 0, mask xy"),
        (SURFACE, "-DWAVE", "SFI0", "features none → WaveOps"),
        (SURFACE, "-T ps_6_2", "DXIL", "shader model 6.0 → 6.2"),
        (SURFACE, "-DSIGNED", "RTS0", "only B has RTS0 (the root signature"),
        (SURFACE, "-Qstrip_reflect", "STAT", "only A has STAT"),
        (ROOTED, '-DCONSTANTS="6"', "RTS0", "parameter 0: num32BitConstants 4 → 6"),
        (ROOTED, '-DTEXTURES="9"', "RTS0", "range 0 of parameter 2: numDescriptors 8 → 9"),
        (
            ROOTED,
            '-DFILTER="FILTER_ANISOTROPIC"',
            "RTS0",
            "→ MIP_LINEAR|MAG_LINEAR|MIN_LINEAR|ANISO",
        ),
        (ROOTED, '-DTEXTURES="8,flags=DATA_STATIC"', "RTS0", "flags none → DATA_STATIC"),
        (ROOTED, "-force-rootsig-ver rootsig_1_0", "RTS0", "version 1.1 → 1.0"),
        (RAYS, "-DSLOT=u2", "RDAT", "resource Frame: register 0 → 2"),
        (RAYS, "-DDEPTH=3", "RDAT", "subobject pipeline: max recursion depth 1 → 3"),
        (RAYS, "-DMISS=horizon", "RDAT", "only in B: function horizon"),
    ],
)
def test_a_change_outside_the_bitcode_is_code_and_is_named(base, flag, part, words):
    a, b = compiled(base), compiled(f"{base} {flag}")
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "code"
    assert words in summaries(comparison, part)
    old, new = parts_of(a), parts_of(b)
    same = {name for name, status in statuses(comparison).items() if status == "identical"}
    assert same == {name for name in old if old[name] == new.get(name)}


def test_the_bare_parts_of_a_reflection_file_are_compared():
    a, b = (compiled(f"{RAYS} -Fre out.re -DSLOT={slot}", "out.re") for slot in ("u0", "u2"))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, list(statuses(comparison))) == ("code", ["STAT", "RDAT"])
    assert "resource Frame: register 0 → 2" in summaries(comparison, "RDAT")
    assert bitcode.compare(a, a + b"tail").impact == "unknown"


@pytest.mark.parametrize("command", [ROOTED, f"{RAYS} -DGROUPS"])
def test_no_flipped_bit_outside_the_bitcode_is_lost_or_harmless(command):
    """Each flip hides behind a change of debug info, which must not account for it."""
    whole = parts_of(compiled(command))
    tables = {name: data for name, data in whole.items() if name not in ("DXIL", "STAT", "VERS")}
    tables["DXIL"] = whole["DXIL"][:20] + bytes(4)
    a, b = (container(tables | {"SDBG": text}) for text in (b"one.", b"two."))
    harmless = []
    for at in range(len(b) - 12):
        comparison = bitcode.compare(a, flipped(b, at, at % 8))
        assert "failed with" not in summaries(comparison)
        assert {finding.part for finding in comparison.findings} != {"SDBG"}, at
        if comparison.impact not in ("code", "unknown"):
            harmless += [f.record for f in comparison.findings if f.part != "SDBG"]
    # What is left is the choice of what to hash, and offsets that lead to equal values.
    assert set(harmless) <= {"HASH_FLAGS", "LAYOUT"}
    assert harmless.count("LAYOUT") <= 5


def test_a_hash_of_the_debug_info_and_the_name_made_from_it_are_derived():
    a, b = compiled(f"{DEBUG} -Zss"), compiled(f"{DEBUG} -Zss", edit=COMMENT)
    comparison = bitcode.compare(a, b)
    status = statuses(comparison)
    assert (comparison.impact, status["HASH"], status["ILDN"]) == ("debug", "derived", "derived")
    assert "recomputed" in summaries(comparison, "HASH")


def test_a_hash_that_cannot_be_recomputed_is_derived_from_inputs_that_differ():
    flags = f"{DEBUG} -Zss -DSIGNED"
    comparison = bitcode.compare(compiled(flags), compiled(flags, edit=COMMENT))
    assert (comparison.impact, statuses(comparison)["HASH"]) == ("debug", "derived")
    assert "follows from ILDB" in summaries(comparison, "HASH")


def test_a_hash_of_stripped_debug_info_is_a_change_of_debug_info():
    flags = f"{SURFACE} -Zi -Zss -Qstrip_debug"
    comparison = bitcode.compare(compiled(flags), compiled(flags, edit=COMMENT))
    assert (comparison.impact, statuses(comparison)["HASH"]) == ("debug", "different")
    assert "compare the PDBs" in summaries(comparison, "HASH")


def test_a_hash_that_covered_a_stripped_root_signature_is_debug():
    flags = f"{DEBUG} -Zss -DSIGNED -Qstrip_rootsignature"
    comparison = bitcode.compare(compiled(flags), compiled(flags, edit=COMMENT))
    assert (comparison.impact, statuses(comparison)["HASH"]) == ("debug", "derived")


@pytest.mark.parametrize(
    ("edit", "summary"),
    [
        (('"", "near"', '"", "further"'), "subobject group: closest hit near → further"),
        (('"camera;sky"', '"sky"'), "subobject bind: exports ['camera', 'sky'] → ['sky']"),
        (("{ 16, 8 }", "{ 32, 8 }"), "subobject sizes: max payload size 16 → 32"),
        (("ors=4", "ors=5"), "subobject root, range 0 of parameter 1: numDescriptors 4 → 5"),
    ],
)
def test_only_the_subobject_that_changed_is_shown_and_by_name(edit, summary):
    a, b = (compiled(f"{RAYS} -DGROUPS", edit=each) for each in (("", ""), edit))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, summaries(comparison, "RDAT")) == ("code", summary)


@pytest.mark.parametrize(
    ("case", "impact"), [("dxil-constant-changed", "unknown"), ("dxil-debug-source-hash", "debug")]
)
def test_a_wrong_hash_is_not_derived(case, impact):
    a, b = (parts_of(side) for side in recorded(case))
    b["HASH"] = flipped(b["HASH"], 9)
    comparison = bitcode.compare(container(a), container(b))
    assert (comparison.impact, statuses(comparison)["HASH"]) == (impact, "different")
    assert "B's does not match" in summaries(comparison, "HASH")


def test_a_pdb_name_that_the_user_chose_is_not_derived():
    a, b = (compiled(f"{SURFACE} -Zi -Qstrip_debug -Fd {name}.pdb") for name in ("one", "other"))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, summaries(comparison)) == ("debug", "PDB: name one.pdb → other.pdb")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "140d60f6b775e2ba4e4abed401b2e9a1"),
        (bytes(range(60)), "d98a05681c6f0439ba5a8dab5efe1853"),
    ],
)
def test_the_digest_agrees_with_known_vectors(data, expected):
    digest = bytes.fromhex(expected)
    assert is_signed(data, digest)
    assert not is_signed(data, digest, for_debugging=True)
    assert not any(is_signed(data, flipped(digest, at)) for at in range(16))


def test_the_digest_is_derived_only_if_it_recomputes():
    a, b = recorded("dxil-debug-part-added")

    def digest_finding(other):
        (found,) = (f for f in bitcode.compare(a, other).findings if f.record == "DIGEST")
        return found.kind, found.impact

    assert digest_finding(b) == ("derived", "encoding")
    assert digest_finding(flipped(b, 7)) == ("unexplained", "unknown")
    assert digest_finding(patched(b, 4, bytes(16))) == ("changed", "code")


def test_part_order_and_zero_padding_are_encoding():
    parts = parts_of(compiled(SURFACE))
    a = signed(container(parts))
    for b in (container(reversed(parts.items())), container(parts, gap=bytes(4))):
        assert bitcode.compare(a, signed(b)).impact == "encoding"
    assert summaries(bitcode.compare(a, a + bytes(8))).endswith(
        "8 bytes after the end of the container"
    )


def test_bytes_that_no_part_or_field_owns_are_unknown():
    a = compiled(SURFACE)
    parts = parts_of(a)
    program = parts["DXIL"] + b"more"
    for b in (
        a + b"tail",
        container(parts, gap=b"gap!"),
        with_part(a, "SFI0", parts["SFI0"] + b"more"),
        with_part(a, "DXIL", patched(program, 4, struct.pack("<I", len(program) // 4))),
        with_part(a, "WHAT", b"data"),
    ):
        assert bitcode.compare(a, b).impact == "unknown"


def test_a_second_part_of_the_same_name_is_compared_too():
    a, b = (container([("SHEX", b"same"), ("SHEX", last)]) for last in (b"left", b"lift"))
    comparison = bitcode.compare(a, b)
    assert [part.status for part in comparison.parts] == ["identical", "different"]
    assert (comparison.impact, summaries(comparison)[-19:]) == ("code", "bytes differ at 0x1")


def test_broken_bitcode_in_one_part_leaves_the_others_explained():
    a, b = recorded("dxil-constant-changed")
    b = with_part(b, "STAT", patched(parts_of(b)["STAT"], 28, b"\xff" * 64))
    comparison = bitcode.compare(a, b)
    assert comparison.impact == "unknown"
    assert "cannot be explained" in summaries(comparison, "STAT")
    assert "0.0625" in summaries(comparison, "DXIL")


@pytest.mark.parametrize(
    ("at", "word", "error", "message"),
    [
        (24, 1 << 30, bitcode.MalformedError, "cut short"),
        (28, 1 << 30, bitcode.LimitError, "the limit is 256"),
        (32, 8, bitcode.MalformedError, "overlap"),
        (36, 44, bitcode.MalformedError, "overlap"),
        (36, 1 << 31, bitcode.MalformedError, "points outside"),
        (44, 1 << 31, bitcode.MalformedError, "points outside"),
    ],
)
def test_a_hostile_table_of_parts_is_refused(at, word, error, message):
    good = container({"ONE0": bytes(16), "TWO0": bytes(16)})
    bad = patched(good, at, struct.pack("<I", word))
    with pytest.raises(error, match=message):
        read_container(bad)
    assert bitcode.compare(good, bad).impact == "unknown"


def test_a_truncated_container_is_unknown_at_any_length():
    whole = compiled(ROOTED)
    for length in range(0, len(whole), 37):
        assert bitcode.compare(whole, whole[:length]).impact == "unknown"


def test_many_rows_that_share_one_long_name_are_refused():
    rows = 20_000
    row = struct.pack("<8I", 0, 8 + 32 * rows, 0, 0, 0, 0, 0, 0)
    part = struct.pack("<II", rows, 8) + row * rows + b"N" * 500_000 + b"\0"
    with pytest.raises(bitcode.LimitError, match="same bytes too often"):
        bitcode.inspect(container({"ISG1": part}))
