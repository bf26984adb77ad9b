from bitcode.llvm.inspect import has_debug_info, inspect_bitcode
from bitcode.llvm.lints import lint, lint_facts
from tests.bitcode.bitstream import bcanalyzer
from tests.bitcode.llvm.building import assemble, clang, dxil, ildb
from tests.support.tools import PAIRS


def lints(*files):
    return lint(lint_facts(data, f"{number}.bc") for number, data in enumerate(files))


def pair(name):
    return [(PAIRS / name / file).read_bytes() for file in ("a.bc", "b.bc")]


def test_the_record_count_is_llvm_bcanalyzers():
    data = clang("kitchen.c", "-O2", "-g")
    records = [event for event in bcanalyzer.theirs(data) if isinstance(event[0], int)]
    assert inspect_bitcode(data, "a.bc").record_count == len(records)


def test_records_are_listed_only_on_request():
    (module,) = inspect_bitcode(dxil(), "", records=True).sections
    assert 'TRIPLE "dxil-ms-dx"' in module.records
    assert not inspect_bitcode(dxil(), "").sections[0].records


def test_debug_info_is_noticed_in_both_dialects():
    assert has_debug_info(clang("kitchen.c", "-O2", "-g"))
    assert has_debug_info(ildb())
    assert not has_debug_info(clang("kitchen.c", "-O2"))
    assert not has_debug_info(dxil())


def test_a_named_node_that_repeats_an_operand_is_a_lint():
    repeated, clean = pair("link-duplicate-idents")
    (found,) = lints(repeated, clean)
    assert (found.rule, found.paths) == ("duplicate-named-metadata", ("0.bc",))
    assert "!llvm.ident" in found.summary
    assert "3 times" in found.summary


def test_clean_shaders_have_no_lints():
    assert not lints(dxil(), ildb(), ildb("-T", "lib_6_3"))


def test_one_guid_with_two_checksums_is_a_lint():
    first, second = pair("probe-checksum")
    (found,) = lints(first, second)
    assert (found.rule, found.paths) == ("probe-checksum-mismatch", ("0.bc", "1.bc"))
    assert "clamp_index" in found.summary
    assert not lints(first, first)


def probed(linkage, checksum, attributes=""):
    return assemble(f"""
    define {linkage} void @f() {attributes} {{ ret void }}
    !llvm.pseudo_probe_desc = !{{!0}}
    !0 = !{{i64 -5, i64 {checksum}, !"f"}}
    """)


def test_an_available_externally_function_is_judged_by_its_attribute():
    defined = probed("", 1)
    assert "GUID 18446744073709551611" in lints(defined, probed("linkonce_odr", 2))[0].summary
    assert not lints(defined, probed("available_externally", 2))
    (found,) = lints(defined, probed("available_externally", 1, '"profile-checksum-mismatch"'))
    assert (found.rule, found.paths) == ("probe-checksum-mismatch", ("1.bc",))
    assert "profile-checksum-mismatch" in found.summary
