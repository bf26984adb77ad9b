"""Sorts a module's instructions into sections and functions, and into debug info and code."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from bitcode.budget import Budget
from bitcode.spirv.reader import (
    DEBUG_SETS,
    NEWER_DEBUG_INFO,
    OPAQUE,
    SETS,
    VALUES,
    Decoder,
    SpirvHeader,
    SpirvInstruction,
    is_debug_set,
    read_words,
)

SECTIONS = ("modes", "debug", "decorations", "globals", "functions")
DECORATIONS = frozenset(
    {
        "OpDecorate",
        "OpDecorateId",
        "OpDecorateString",
        "OpMemberDecorate",
        "OpMemberDecorateIdEXT",
        "OpMemberDecorateString",
    }
)
LINES = frozenset({"OpLine", "OpNoLine"})

# The order that the specification prescribes before the first function, and our section for each.
_LAYOUT = (
    ("modes", ["OpCapability"]),
    ("modes", ["OpExtension"]),
    ("modes", ["OpExtInstImport"]),
    ("modes", ["OpMemoryModel"]),
    ("modes", ["OpEntryPoint"]),
    ("modes", ["OpExecutionMode", "OpExecutionModeId"]),
    ("debug", ["OpString", "OpSource", "OpSourceContinued", "OpSourceExtension"]),
    ("debug", ["OpName", "OpMemberName"]),
    ("debug", ["OpModuleProcessed"]),
    (
        "decorations",
        [*DECORATIONS, "OpDecorationGroup", "OpGroupDecorate", "OpGroupMemberDecorate"],
    ),
)
_PLACES = {record: (rank, name) for rank, (name, all_) in enumerate(_LAYOUT) for record in all_}
_GLOBAL = len(_LAYOUT), "globals"
_DEBUG_RECORDS = frozenset(
    {record for record, (_, section) in _PLACES.items() if section == "debug"}
    | {form.name for name in DEBUG_SETS for form in SETS[name].values()}
    | {*LINES, NEWER_DEBUG_INFO}
)
_DEBUG_EXTENSIONS = {
    "SPV_KHR_non_semantic_info",
    "SPV_KHR_relaxed_extended_instruction",
}

# No host can see a variable in these storage classes.
_INTERNAL = {
    number
    for number, rule in VALUES["StorageClass"].items()
    if rule.name in ("Function", "Private", "Workgroup")
}
_KERNEL = 6
_WITH_FORWARD_REFERENCES = 4433
_NON_SEMANTIC_IS_CORE = 0x10600


class Function(NamedTuple):
    head: int
    """Where its OpFunction stands. Line instructions before that belong to it too."""
    span: range


class SpirvModule(NamedTuple):
    """A decoded module. Instructions are known by their positions in `instructions`."""

    header: SpirvHeader
    instructions: list[SpirvInstruction]
    defined: dict[int, int]
    """For each id, the position of its definition."""
    targets: list[tuple[int | None, ...]]
    """For each instruction, the positions at which its `refs` are defined."""
    names: dict[int, str]
    preamble: range
    functions: list[Function]
    debug: list[bool]
    """For each instruction, whether it is debug info or serves nothing else."""

    def section(self, position: int) -> str:
        if position not in self.preamble:
            return "functions"
        return _PLACES.get(self.instructions[position].record, _GLOBAL)[1]

    def definition(self, id_: int) -> SpirvInstruction | None:
        return self.instructions[self.defined[id_]] if id_ in self.defined else None

    def is_well_ordered(self) -> bool:
        """Whether the preamble keeps the prescribed layout and defines ids before their use."""
        declared: set[int] = set()
        reached = 0
        for position in self.preamble:
            instruction = self.instructions[position]
            rank = _PLACES.get(instruction.record, _GLOBAL)[0]
            if rank < reached:
                return False
            reached = rank
            if instruction.record == "OpTypeForwardPointer":
                declared.update(instruction.refs)
            early = any(id_ in self.defined and id_ not in declared for id_ in instruction.refs)
            if early and rank == _GLOBAL[0] and not self.debug[position]:
                return False
            declared.add(instruction.result)
        return True


def read_module(data: bytes, budget: Budget) -> SpirvModule:
    header, words = read_words(data)
    instructions = list(Decoder(header, words).instructions(budget))
    defined = {each.result: position for position, each in enumerate(instructions) if each.result}
    heads = [position for position, each in enumerate(instructions) if each.record == "OpFunction"]
    starts = [_with_leading_lines(instructions, head) for head in heads] + [len(instructions)]
    preamble = range(starts[0])
    targets = [tuple(map(defined.get, each.refs)) for each in instructions]
    return SpirvModule(
        header,
        instructions,
        defined,
        targets,
        {
            each.refs[0]: each.strings[0]
            for each in instructions[: starts[0]]
            if each.record == "OpName" and each.strings
        },
        preamble,
        [Function(head, range(starts[i], starts[i + 1])) for i, head in enumerate(heads)],
        _find_debug(instructions, defined, targets, preamble),
    )


def is_value(instruction: SpirvInstruction) -> bool:
    """Whether it is a type or a constant, which has no effect until something uses it."""
    return bool(instruction.result) and instruction.record.startswith(
        ("OpType", "OpConstant", "OpUndef")
    )


def is_opaque(instruction: SpirvInstruction) -> bool:
    return instruction.record == "OpUnknown" or OPAQUE in instruction.roles


def possible_ids(instruction: SpirvInstruction) -> list[int]:
    """The words of an instruction whose roles we do not know."""
    operands = zip(instruction.roles, instruction.shape[1:], strict=True)
    return [word for role, word in operands if role == OPAQUE and isinstance(word, int)]


def _with_leading_lines(instructions: Sequence[SpirvInstruction], head: int) -> int:
    while head and instructions[head - 1].record in LINES:
        head -= 1
    return head


def _find_debug(
    instructions: Sequence[SpirvInstruction],
    defined: dict[int, int],
    targets: list[tuple[int | None, ...]],
    preamble: range,
) -> list[bool]:
    """For each instruction, whether it is only debug info.

    Code is whatever code can reach: even a string is code when DebugPrintf prints it.
    """

    def reached(roots: Iterable[int]) -> set[int]:
        seen: set[Any] = set()
        frontier: set[Any] = set(roots)
        while frontier:
            seen |= frontier
            used = set(chain.from_iterable(map(targets.__getitem__, frontier)))
            for at in opaque & frontier:
                used.update(map(defined.get, possible_ids(instructions[at])))
            frontier = used - seen - {None}
        return seen

    opaque = {position for position, each in enumerate(instructions) if OPAQUE in each.roles}
    marked = {position for position, each in enumerate(instructions) if _is_debug(each)}
    # With rich debug info DXC leaves constants that nothing uses, some read from stale memory.
    rich = any(instructions[position].record.startswith("Debug") for position in marked)
    strays = {at for at in preamble if rich and instructions[at].record == "OpConstant"}
    serving = {
        at
        for at in reached(marked | strays)
        if at in preamble and is_value(instructions[at]) and not is_opaque(instructions[at])
    }
    code = reached(set(range(len(instructions))) - marked - serving)
    return [position not in code for position in range(len(instructions))]


def _is_debug(instruction: SpirvInstruction) -> bool:
    if instruction.record in ("OpExtension", "OpExtInstImport"):
        name = "".join(instruction.strings)
        return (name in _DEBUG_EXTENSIONS or is_debug_set(name)) and not is_opaque(instruction)
    return instruction.record in _DEBUG_RECORDS and not is_opaque(instruction)


def consumed(module: SpirvModule, other: SpirvModule) -> set[int]:
    """The positions of the names that hosts bind by, and of extensions that `other` needs."""
    visible = _visible_ids(module)
    needed = set(_needed_extensions(other))
    found = set()
    for position in module.preamble:
        each = module.instructions[position]
        text = "".join(each.strings) if module.debug[position] else ""
        if (
            (each.record in ("OpName", "OpMemberName") and visible.intersection(each.refs))
            or (each.record == "OpExtension" and text in needed)
            # OpenCL's argument types travel in strings, and clGetKernelArgInfo returns them.
            or (each.record == "OpString" and text.startswith("kernel_arg_"))
        ):
            found.add(position)
    return found


def _visible_ids(module: SpirvModule) -> set[int]:
    """Resources, stage variables, specialisation constants and kernel arguments, with types."""
    pending = [each for each in module.instructions[: module.preamble.stop] if _is_visible(each)]
    visible = {each.result for each in pending}
    while pending:
        for id_ in pending.pop().refs:
            used = module.definition(id_)
            if used and used.record.startswith("OpType") and id_ not in visible:
                visible.add(id_)
                pending.append(used)
    return visible | set(_kernel_arguments(module))


def _is_visible(each: SpirvInstruction) -> bool:
    if each.record in ("OpVariable", "OpUntypedVariableKHR"):
        return not _INTERNAL.intersection(each.shape[2:3])
    return each.record in ("OpSpecConstant", "OpSpecConstantTrue", "OpSpecConstantFalse")


def _kernel_arguments(module: SpirvModule) -> Iterator[int]:
    kernels = {
        id_
        for each in module.instructions[: module.preamble.stop]
        if each.record == "OpEntryPoint" and each.shape[1:2] == (_KERNEL,)
        for id_ in each.refs[:1]
    }
    for function in module.functions:
        if module.instructions[function.head].result in kernels:
            body = (module.instructions[position] for position in function.span)
            yield from (each.result for each in body if each.record == "OpFunctionParameter")


def _needed_extensions(module: SpirvModule) -> Iterator[str]:
    for each in module.instructions:
        if each.shape[0] == _WITH_FORWARD_REFERENCES:
            yield "SPV_KHR_relaxed_extended_instruction"
        elif each.record == "OpExtInstImport":
            name = "".join(each.strings)
            optional = is_debug_set(name) and module.header.version >= _NON_SEMANTIC_IS_CORE
            if name.startswith("NonSemantic.") and not optional:
                yield "SPV_KHR_non_semantic_info"
