import bitcode
from tests.support.artifacts import flipped, statuses, summaries
from tests.support.objects import DYLIB, ELSEWHERE, MACHO, built, universal

ARM64 = f"{MACHO} --target=arm64-apple-macos12"


def test_the_uuid_and_the_signature_follow_from_debug_symbols():
    comparison = bitcode.compare(built(f"{DYLIB} -g"), built(f"{DYLIB} -g {ELSEWHERE}"))
    derived = {(f.record, *f.clues) for f in comparison.findings if f.kind == "derived"}
    assert (comparison.impact, derived) == ("debug", {("BUILD_ID", "build_id"), ("CHECKSUM",)})


def test_a_signature_that_no_longer_fits_is_code():
    a, b = built(f"{DYLIB} -g"), built(f"{DYLIB} -g {ELSEWHERE}")
    assert bitcode.compare(a, flipped(b, b.index(b"/src/another") + 1)).impact == "code"


def test_a_load_command_is_code():
    a, b = (built(f"{DYLIB} -Wl,-rpath,/opt/{name}") for name in ("one", "two"))
    comparison = bitcode.compare(a, b)
    assert (comparison.impact, "/opt/two" in summaries(comparison, "header")) == ("code", True)


def test_unwind_info_that_points_elsewhere_is_code_though_debug_info_shifts_it():
    flags = f"{MACHO} -g -femit-dwarf-unwind=always"
    a, b = built(flags), built(f"{flags} {ELSEWHERE}/and/a/longer/path")
    assert statuses(bitcode.compare(a, b))["__TEXT,__eh_frame"] == "identical"
    first_pointer = b.index(b"\x01zR\0") + 24
    assert bitcode.compare(a, flipped(b, first_pointer)).impact == "code"


def test_each_architecture_of_a_universal_file_is_compared():
    a = universal(built(MACHO), built(ARM64))
    b = universal(built(MACHO), built(ARM64, ("77", "91")))
    comparison = bitcode.compare(a, b)
    (finding,) = comparison.findings
    assert (finding.member, finding.functions) == (("arm64",), ("_level",))
    assert (statuses(comparison)["x86_64"], statuses(comparison)["arm64"]) == (
        "identical",
        "different",
    )
