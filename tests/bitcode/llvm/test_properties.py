"""Both directions, on real modules: what is harmless is called so, and nothing else is."""

from random import Random

import pytest

from bitcode.comparison import Impact, Kind
from bitcode.llvm.roles import BlockId
from tests.bitcode.llvm.building import AMDGPU, NEW, OLD, WINDOWS, clang, compare, ildb
from tests.bitcode.llvm.editing import Module, llvm_text, only_provenance_differs, program_text

pytestmark = pytest.mark.slow

MODULES = {
    "c": lambda: clang("kitchen.c", "-O2", "-g", release=NEW),
    "c-with-debug-calls": lambda: clang("kitchen.c", "-O2", "-g", release=OLD),
    "c++": lambda: clang("shapes.cpp", "-std=c++17", "-O1", "-g", "-flto=thin"),
    "c++-for-windows": lambda: clang("shapes.cpp", "-std=c++17", "-O1", "-g", *WINDOWS),
    "opencl": lambda: clang("kernel.cl", "-O2", "-g", *AMDGPU),
    "dxil": ildb,
}
SPACES = ("type", "constant", "attribute", "metadata")
REAL_CHANGES = {Kind.CHANGED, Kind.ADDED, Kind.REMOVED, Kind.UNEXPLAINED}


@pytest.fixture(params=MODULES)
def data(request):
    return MODULES[request.param]()


def kinds(comparison):
    return {finding.kind for finding in comparison.findings}


def scrambled(data, random):
    """The module with every id space renumbered and its debug records shuffled."""
    for space in SPACES:
        module = Module(data)
        module.renumber(space, random)
        data = module.write()
    module = Module(data)
    module.shuffle_debug_records(random)
    return module.write()


@pytest.mark.parametrize("space", SPACES)
def test_consistent_renumbering_is_only_encoding(data, space):
    plain = Module(data).write()
    for seed in range(2):
        module = Module(data)
        module.renumber(space, Random(seed))
        result = compare(plain, module.write())
        assert result.impact is Impact.ENCODING
        assert Kind.RENUMBERED in kinds(result)
        assert not kinds(result) & REAL_CHANGES
    # LLVM upgrades DXIL's debug info only if it comes in the order that DXC writes.
    flags = [] if module.modern else ["-strip-debug"]
    assert llvm_text(module.write(), *flags) == llvm_text(data, *flags) is not None


def test_shuffled_debug_records_are_debug_even_among_new_ids(data):
    for seed in range(2):
        result = compare(Module(data).write(), scrambled(data, Random(seed)))
        assert result.impact is Impact.DEBUG
        assert Kind.PERMUTED in kinds(result)
        assert not kinds(result) & REAL_CHANGES


def editable_operands(module):
    """Operands of instructions, and of the types, constants, attributes and lists they reach."""
    codes = {
        BlockId.FUNCTION: set(range(2, 60)) - {33, 35},
        BlockId.CONSTANTS: set(range(2, 35)),
        BlockId.TYPE: {7, 11, 12, 18, 20},
        BlockId.PARAMATTR_GROUP: {3},
        BlockId.METADATA: {2, 3, 5},
        BlockId.METADATA_ATTACHMENT: {11},
        BlockId.MODULE: {7, 8},
    }
    return {
        block_id: [
            operands
            for block in module.top.walk()
            if block.id == block_id
            for code, operands in block.records
            if code in wanted and operands and id(operands) not in module.debug_calls
        ]
        for block_id, wanted in codes.items()
    }


def test_one_valid_change_is_code_even_among_shuffled_debug_records(data):
    random = Random(0)
    disguised = scrambled(data, random)
    module = Module(disguised)
    before = program_text(disguised)
    assert before
    by_block = editable_operands(module)
    valid = 0
    for block_id in [BlockId.FUNCTION, BlockId.CONSTANTS, BlockId.FUNCTION, *by_block] * 10:
        operands = random.choice(by_block[block_id])
        # A group's first operand is its id: LLVM overlooks a list that names no group.
        index = random.randrange(block_id == BlockId.PARAMATTR_GROUP, len(operands))
        old = operands[index]
        operands[index] = max(0, old + random.choice((-2, -1, 1, 2)))
        edited = module.write()
        operands[index] = old
        after = program_text(edited)
        if after and after != before and not only_provenance_differs(before, after):
            assert compare(data, edited).impact is Impact.CODE, (block_id, operands, index)
            valid += 1
            if valid == 8:
                return
    pytest.fail(f"only {valid} of the edits were valid")
