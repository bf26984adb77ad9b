"""Finds what looks like debug info, yet is read by a driver or by a host that reflects."""

from collections.abc import Iterator

from bitcode.spirv.grammar import VALUES, is_debug_set
from bitcode.spirv.module import SpirvModule
from bitcode.spirv.reader import SpirvInstruction

# No host can see a variable in these storage classes.
_INTERNAL = {
    number
    for number, rule in VALUES["StorageClass"].items()
    if rule.name in ("Function", "Private", "Workgroup")
}
_KERNEL = 6
_WITH_FORWARD_REFERENCES = 4433
_NON_SEMANTIC_IS_CORE = 0x10600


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
