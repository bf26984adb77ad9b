"""Lists what a SPIR-V module holds."""

from collections import Counter

from bitcode.budget import MAX_INSPECTION_SECONDS, Budget, collector_paused
from bitcode.inspection import Inspection, LintFacts, Section
from bitcode.spirv.module import read_module
from bitcode.spirv.reader import Decoder, is_debug_set, read_words
from bitcode.spirv.render import Renderer


@collector_paused()
def inspect_spirv(data: bytes, path: str, *, records: bool = False) -> Inspection:
    module = read_module(data, Budget(MAX_INSPECTION_SECONDS))
    members: dict[str, list[int]] = {}
    for position in range(len(module.instructions)):
        members.setdefault(module.section(position), []).append(position)
    line = Renderer(module).line
    sections = tuple(
        Section(
            name,
            sum(module.instructions[at].size for at in positions),
            tuple(Counter(module.instructions[at].record for at in positions).items()),
            records=tuple(map(line, positions)) if records else (),
        )
        for name, positions in members.items()
    )
    return Inspection(path, "spirv", len(module.instructions), sections, LintFacts(path))


def has_debug_info(data: bytes) -> bool:
    """Whether it names a source file or imports debug info. Compilers write OpName regardless."""
    for each in Decoder(*read_words(data)).instructions(Budget(MAX_INSPECTION_SECONDS)):
        if each.record == "OpSource" and each.refs:
            return True
        if each.record == "OpExtInstImport" and is_debug_set("".join(each.strings)):
            return True
        if each.record.startswith(("OpName", "OpDecorate", "OpType")):
            break
    return False
