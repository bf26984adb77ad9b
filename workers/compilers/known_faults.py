"""The reported faults of compilers, and how each looks in a comparison and in a diagnosis.

They stand apart from the families of compilers, which `diff` has no time to import.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from bitcode.comparison import Comparison, Finding, Impact, Kind, Row
from workers.model.faults import KnownFault

if TYPE_CHECKING:
    from workers.model.conditions import Factor

_REAL_CHANGES = (Kind.CHANGED, Kind.ADDED, Kind.REMOVED)


class Sign(NamedTuple):
    """A kind of finding. A field that is left empty matches anything."""

    parts: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    records: tuple[str, ...] = ()
    impacts: tuple[Impact, ...] = ()
    name: str = ""
    """A pattern for one of the variables or symbols concerned."""
    row: Callable[[Row], bool] | None = None
    """Holds for one of the decoded records."""

    def fits(self, finding: Finding) -> bool:
        found = finding.part, finding.kind, finding.record, finding.impact
        return (
            all(not wanted or got in wanted for wanted, got in zip(self[:4], found, strict=True))
            and (not self.name or any(re.search(self.name, name) for name in finding.names))
            and (not self.row or any(map(self.row, finding.rows)))
        )


class Symptom(NamedTuple):
    """A fault that depends on the heap's layout, and the evidence for and against it."""

    fault: KnownFault
    sign: Sign
    never: tuple[Sign, ...] = ()
    """Any of these rules it out, unless the pass is one of `passes`."""
    weak_signs: tuple[Sign, ...] = ()
    """The fault causes these too, but so may others. They count only where nothing else differs."""
    passes: tuple[str, ...] = ()
    """The passes after which it is first visible."""


def _shows(findings: Sequence[Finding], *signs: Sign) -> bool:
    return any(sign.fits(finding) for sign in signs for finding in findings)


def _reorders_operands(row: Row) -> bool:
    a, b = (re.findall(r"[^\s,\[\]]+", side or "") for side in (row.a, row.b))
    return a != b and sorted(a) == sorted(b)


def _changes_more_than_values(row: Row) -> bool:
    """Reassociation puts one value in the place of another, and changes nothing else."""
    a, b = (re.sub(r"%[\w.]+", "%", side or "") for side in (row.a, row.b))
    return a != b


_DXC = "https://github.com/microsoft/DirectXShaderCompiler"
_DEBUG_PARTS = ("ILDB", "PRIV")
_DEBUG_INFO_CHANGED = Sign((*_DEBUG_PARTS, "SRCI"), _REAL_CHANGES)
_INPUTS_CHANGED = (
    Sign(records=("SOURCE", "ARGUMENT")),
    Sign(_DEBUG_PARTS, (Kind.CHANGED,), ("NODE",), (Impact.DEBUG,)),
)

SYMPTOMS = (
    Symptom(
        KnownFault(
            "dxc-8899",
            "DirectXShaderCompiler PR 8899: debug info of static globals is written in heap order",
            f"{_DXC}/pull/8899",
            fixed_in="",
            remedy="Use a DXC older than v1.9.2602, or one with this fix.",
        ),
        Sign(_DEBUG_PARTS, (Kind.PERMUTED,), name=r"^global\."),
        never=(_DEBUG_INFO_CHANGED,),
        weak_signs=(
            Sign(_DEBUG_PARTS, (Kind.CHANGED,), ("DEBUG_LOC",)),
            Sign(_DEBUG_PARTS, records=("USELIST",)),
        ),
        passes=("static-global-to-alloca",),
    ),
    Symptom(
        KnownFault(
            "dxc-8171",
            "DirectXShaderCompiler issue 8171: names of resource handles get other suffixes",
            f"{_DXC}/issues/8171",
            fixed_in="v1.9.2607",
            remedy="Upgrade DXC.",
        ),
        Sign(_DEBUG_PARTS, (Kind.RENAMED,), name=r"_(texture|UAV|sampler|cbuffer)\w*\d$"),
        never=(_DEBUG_INFO_CHANGED,),
        passes=("hlsl-dxil-lower-handle-for-lib",),
    ),
    Symptom(
        KnownFault(
            "dxc-5259",
            "DirectXShaderCompiler PR 5259: debug info of static globals is sometimes missing",
            f"{_DXC}/pull/5259",
            fixed_in="v1.8.2403",
            remedy="Upgrade DXC.",
        ),
        Sign(_DEBUG_PARTS, (Kind.ADDED, Kind.REMOVED), ("GLOBAL_VAR",)),
        never=(Sign(impacts=(Impact.CODE, Impact.UNKNOWN)), *_INPUTS_CHANGED),
    ),
    Symptom(
        KnownFault(
            "dxc-6659",
            "DirectXShaderCompiler issue 6659: arithmetic is sometimes reassociated differently",
            f"{_DXC}/issues/6659",
            fixed_in="v1.8.2407",
            remedy="Upgrade DXC.",
        ),
        Sign(("DXIL",), (Kind.CHANGED,), ("INST_BINOP",)),
        never=(Sign(("DXIL",), row=_changes_more_than_values), *_INPUTS_CHANGED),
    ),
    Symptom(
        KnownFault(
            "dxc-4088",
            "DirectXShaderCompiler issue 4088: the interface of an entry point is listed in "
            "varying order",
            f"{_DXC}/issues/4088",
            fixed_in="v1.6.2112",
            remedy="Upgrade DXC.",
        ),
        Sign(kinds=(Kind.PERMUTED,), records=("OpEntryPoint",), row=_reorders_operands),
        never=(Sign(kinds=_REAL_CHANGES),),
    ),
    Symptom(
        KnownFault(
            "llvm-85585",
            "LLVM issue 85585: symbols made by .symver are written in varying order",
            "https://github.com/llvm/llvm-project/issues/85585",
            fixed_in="LLVM 19",
            remedy="Upgrade clang, or compile the files that use .symver without LTO.",
        ),
        Sign(("SYMTAB",), (Kind.PERMUTED,)),
        never=(Sign(("MODULE",)),),
    ),
    Symptom(
        KnownFault(
            "llvm-188821",
            "LLVM PR 188821: the incoming values of a phi are listed in varying order",
            "https://github.com/llvm/llvm-project/pull/188821",
            fixed_in="LLVM 23",
            remedy="Upgrade LLVM.",
        ),
        Sign(("MODULE",), (Kind.PERMUTED,), ("INST_PHI",), row=_reorders_operands),
        never=(Sign(kinds=_REAL_CHANGES),),
    ),
)


def resembles(
    comparison: Comparison, factors: Sequence["Factor"] = (), first_pass: str | None = None
) -> tuple[KnownFault, ...]:
    """Gives the faults that fit a difference and what a diagnosis, if any, found out about it."""
    if factors:
        from workers.model.conditions import Factor  # `diff` has none, and must start quickly.

        if Factor.HEAP not in factors:
            return ()
    causes = [finding for finding in comparison.findings if finding.kind is not Kind.DERIVED]
    weighty = [finding for finding in causes if finding.impact is not Impact.ENCODING]
    faults = []
    for symptom in SYMPTOMS:
        weak = [_shows([finding], *symptom.weak_signs) for finding in weighty or causes]
        strong = _shows(weighty, symptom.sign)
        if strong and not _shows(weighty, *symptom.never):
            faults.append(symptom.fault)
        elif factors and first_pass in symptom.passes:
            faults.append(replace(symptom.fault, tentative=not (strong or any(weak))))
        elif weak and all(weak) and first_pass is None:
            faults.append(replace(symptom.fault, tentative=True))
    return tuple(faults)
