"""Spells numbers, flags and strings as textual IR does."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from bitcode.llvm.graph import Shape, Sort, text
from bitcode.wording import common_prefix, shortest_decimal


def _numbered(words: str, first: int = 0) -> dict[int, str]:
    return {n: word for n, word in enumerate(words.split(), first) if word != "-"}


ATTRIBUTES = _numbered(
    """align alwaysinline byval inlinehint inreg minsize naked nest noalias nobuiltin nocapture
    noduplicate noimplicitfloat noinline nonlazybind noredzone noreturn nounwind optsize readnone
    readonly returned returns_twice signext alignstack ssp sspreq sspstrong sret sanitize_address
    sanitize_thread sanitize_memory uwtable zeroext builtin cold optnone inalloca nonnull jumptable
    dereferenceable dereferenceable_or_null convergent safestack argmemonly swiftself swifterror
    norecurse inaccessiblememonly inaccessiblemem_or_argmemonly allocsize writeonly speculatable
    strictfp sanitize_hwaddress nocf_check optforfuzzing shadowcallstack speculative_load_hardening
    immarg willreturn nofree nosync sanitize_memtag preallocated nomerge null_pointer_is_valid
    noundef byref mustprogress nocallback hot noprofile vscale_range swiftasync nosanitize_coverage
    elementtype disable_sanitizer_instrumentation nosanitize_bounds allocalign allocptr allockind
    presplitcoroutine fn_ret_thunk_extern skipprofile memory nofpclass optdebug writable
    coro_only_destroy_when_complete dead_on_unwind range sanitize_numerical_stability initializes
    hybrid_patchable sanitize_realtime sanitize_realtime_blocking coro_elide_safe noext
    nodivergencesource sanitize_type captures dead_on_return sanitize_alloc_token
    nocreateundeforpoison""",
    first=1,
)

LINKAGES = _numbered(
    """external weak appending internal linkonce - - extern_weak common private weak_odr
    linkonce_odr available_externally - - - weak weak_odr linkonce linkonce_odr"""
)
VISIBILITIES = _numbered("default hidden protected")
ACCESSES = _numbered("none read write readwrite")
MEMORY_KINDS = (
    ("argmem", "inaccessiblemem", "other"),
    ("argmem", "inaccessiblemem", "errnomem", "other"),
)
ORDERINGS = _numbered("notatomic unordered monotonic acquire release acq_rel seq_cst")

INTEGER_OPERATIONS = _numbered("add sub mul udiv sdiv urem srem shl lshr ashr and or xor")
FLOAT_OPERATIONS = _numbered("fadd fsub fmul - fdiv - frem")
CASTS = _numbered(
    """trunc zext sext fptoui fptosi uitofp sitofp fptrunc fpext ptrtoint inttoptr bitcast
    addrspacecast ptrtoaddr"""
)
ATOMIC_OPERATIONS = _numbered(
    """xchg add sub and nand or xor max min umax umin fadd fsub fmax fmin uinc_wrap udec_wrap
    usub_cond usub_sat fmaximum fminimum"""
)
PREDICATES = _numbered("false oeq ogt oge olt ole one ord uno ueq ugt uge ult ule une true") | (
    _numbered("eq ne ugt uge ult ule sgt sge slt sle", first=32)
)

# Flags, by bit.
FAST_MATH = _numbered("fast nnan ninf nsz arcp contract afn reassoc")
ALL_FAST_MATH = (0x1F, 0xFE)
"""In LLVM 3.7, and since."""
INTEGER_FLAGS = {
    **dict.fromkeys(("add", "sub", "mul", "shl", "trunc"), _numbered("nuw nsw")),
    **dict.fromkeys(("zext", "uitofp"), _numbered("nneg")),
    "or": _numbered("disjoint"),
}
GEP_FLAGS = _numbered("inbounds nusw nuw")

MNEMONICS = {
    "EXTRACTELT": "extractelement",
    "EXTRACTVAL": "extractvalue",
    "GEP": "getelementptr",
    "INBOUNDS_GEP": "getelementptr inbounds",
    "INSERTELT": "insertelement",
    "INSERTVAL": "insertvalue",
    "LOADATOMIC": "load atomic",
    "SHUFFLEVEC": "shufflevector",
    "STOREATOMIC": "store atomic",
    "UNOP": "fneg",
    "VAARG": "va_arg",
    "VSELECT": "select",
}
"""Where the mnemonic is not just the record's name in lower case."""

CONVENTIONS = (
    _numbered(
        """fastcc coldcc ghccc cc11 - anyregcc preserve_mostcc preserve_allcc swiftcc cxx_fast_tlscc
        tailcc cfguard_checkcc swifttailcc preserve_nonecc""",
        first=8,
    )
    | _numbered(
        """x86_stdcallcc x86_fastcallcc arm_apcscc arm_aapcscc arm_aapcs_vfpcc msp430_intrcc
        x86_thiscallcc ptx_kernel ptx_device - - spir_func spir_kernel intel_ocl_bicc x86_64_sysvcc
        win64cc x86_vectorcallcc - - x86_intrcc avr_intrcc avr_signalcc - amdgpu_vs amdgpu_gs
        amdgpu_ps amdgpu_cs amdgpu_kernel x86_regcallcc amdgpu_hs - amdgpu_ls amdgpu_es
        aarch64_vector_pcs aarch64_sve_vector_pcs - amdgpu_gfx""",
        first=64,
    )
    | {0: "ccc", 104: "amdgpu_cs_chain", 105: "amdgpu_cs_chain_preserve"}
)
TAIL_CALLS = {14: "musttail", 16: "notail", 0: "tail"}
"""By bit. A `musttail` call has the bit of `tail` too."""
ASM_FLAGS = _numbered("sideeffect alignstack inteldialect unwind")
ALLOCA_FLAGS = {5: "inalloca", 7: "swifterror"}

_BOOLEAN = _numbered("no yes")
ENUMERATIONS = {
    "linkage": LINKAGES,
    "visibility": VISIBILITIES,
    "ordering": ORDERINGS,
    "failure_ordering": ORDERINGS,
    "predicate": PREDICATES,
    "dll": _numbered("none dllimport dllexport"),
    "unnamed_addr": _numbered("none global local"),
    "thread_local": _numbered("no generaldynamic localdynamic initialexec localexec"),
    "selection": _numbered("any exactmatch largest nodeduplicate samesize", first=1),
    "clause": _numbered("catch filter"),
    "emissionKind": _numbered("NoDebug FullDebug LineTablesOnly DebugDirectivesOnly"),
    "checksumKind": _numbered("none MD5 SHA1 SHA256"),
    **dict.fromkeys(("volatile", "weak", "cleanup", "packed", "vararg", "scalable"), _BOOLEAN),
    **dict.fromkeys(("declaration", "dso_local", "externally_initialized"), _BOOLEAN),
    **dict.fromkeys(("isLocal", "isDefinition", "isOptimized", "isImplicitCode"), _BOOLEAN),
}
"""The words for the values of a field, by the field's name."""

DEBUG_FLAGS = _numbered(
    """Private Protected FwdDecl AppleBlock - Virtual Artificial Explicit Prototyped
    ObjcClassComplete ObjectPointer Vector StaticMember LValueReference RValueReference
    ExportSymbols SingleInheritance MultipleInheritance IntroducedVirtual BitField NoReturn -
    TypePassByValue TypePassByReference EnumClass Thunk NonTrivial BigEndian LittleEndian
    AllCallsDescribed"""
)
SUBPROGRAM_FLAGS = _numbered(
    """Virtual PureVirtual LocalToUnit Definition Optimized Pure Elemental Recursive
    MainSubprogram Deleted - ObjCDirect"""
)
ATTRIBUTE_FLAGS = {
    "nofpclass": _numbered("snan qnan ninf nnorm nsub nzero pzero psub pnorm pinf"),
    "allockind": _numbered("alloc realloc free uninitialized zeroed aligned"),
}
UNWIND_TABLES = _numbered("none sync async")
CAPTURES = {
    address | provenance: ", ".join(filter(None, (first, second))) or "none"
    for address, first in ((0, ""), (1, "address_is_null"), (3, "address"))
    for provenance, second in ((0, ""), (4, "read_provenance"), (12, "provenance"))
}


MAX_STRING = 120
MAX_ITEMS = 12
_FLOAT_FORMATS = {"TYPE_HALF": "<e", "TYPE_FLOAT": "<f", "TYPE_DOUBLE": "<d"}


def clip(text: str, most: int = MAX_STRING) -> str:
    """The start of the text, in at most `most` characters with the ellipsis."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def printable(text: str) -> str:
    """Escapes control characters, and the bytes of a name that were not UTF-8."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str) -> str:
    return f'"{clip(text)}"'


def excerpts(a: str, b: str) -> tuple[str, str]:
    """Both strings, quoted. Long ones are cut to the place where they start to differ."""
    same = common_prefix(a, b)
    if max(len(a), len(b)) <= MAX_STRING or same < 40:
        return quoted(a), quoted(b)
    return quoted(f"…{a[same - 30 :]}"), quoted(f"…{b[same - 30 :]}")


def joined(items: Sequence[Any], spell: Callable[[Any], str] = str, most: int = MAX_ITEMS) -> str:
    """The first items with commas between. Repeats stay, as a list of operands needs."""
    more = [f"… {len(items) - most} more"] if len(items) > most else []
    return ", ".join([*map(spell, items[:most]), *more])


def real(type_record: str, bits: int) -> str:
    """The shortest decimal that gives these bits back; hexadecimal for a NaN or a wider type."""
    layout = _FLOAT_FORMATS.get(type_record)
    if layout is None or bits >> 8 * struct.calcsize(layout):
        return f"{bits:#x}"
    packed = bits.to_bytes(struct.calcsize(layout), "little")
    return shortest_decimal(packed, layout) or f"{bits:#x}"


def flags(names: dict[int, str], bits: int) -> list[str]:
    return [names.get(bit, f"bit{bit}") for bit in range(bits.bit_length()) if bits >> bit & 1]


def memory_effects(bits: int) -> str:
    """Spells the value of the `memory` attribute.

    It has two bits for each kind of memory, and in the top byte the version of that list.
    """
    kinds = MEMORY_KINDS[bits >> 56 > 0]
    effects = {kind: ACCESSES[bits >> 2 * n & 3] for n, kind in enumerate(kinds)}
    if len(set(effects.values())) == 1:
        return effects["other"]
    return ", ".join(f"{kind}: {access}" for kind, access in effects.items() if access != "none")


def literal(shape: Shape, name: str, value: Any) -> str:
    """The value of a literal field."""
    if isinstance(value, str):
        return quoted(value)
    if not isinstance(value, int):
        return clip(str(value))
    if name == "align" and shape.sort is not Sort.DEBUG_INFO:
        # Instructions and globals hold the logarithm plus one; an alloca has flags above it.
        marks = [word for bit, word in ALLOCA_FLAGS.items() if value >> bit & 1]
        logarithm = value & 31 | value >> 3 & 32 if shape.record == "INST_ALLOCA" else value & 63
        return " ".join([str(1 << logarithm >> 1), *marks * (shape.record == "INST_ALLOCA")])
    if name == "flags" and shape.record == "GLOBALVAR":
        space = f" addrspace({value >> 2})" if value >> 2 else ""
        return ("constant" if value & 1 else "writable") + space
    if name == "cc" and shape.sort is Sort.GLOBAL:
        return convention(value)
    if name in ("flags", "spFlags") and shape.sort is Sort.DEBUG_INFO:
        names = DEBUG_FLAGS if name == "flags" else SUBPROGRAM_FLAGS
        return " | ".join(flags(names, value)).replace("Private | Protected", "Public") or "none"
    return ENUMERATIONS.get(name, {}).get(value, str(value))


def convention(number: int) -> str:
    return CONVENTIONS.get(number, f"cc{number}")


def call(kind: str, bits: int) -> tuple[list[str], list[str]]:
    """The words that stand before and after `call`, `invoke` or `callbr`."""
    tail = [word for bit, word in TAIL_CALLS.items() if bits >> bit & 1 and kind == "CALL"]
    number = (bits if kind == "INVOKE" else bits >> 1) & 0x3FF
    return tail[:1], [convention(number)] if number else []


def attribute_value(name: str, number: int) -> str:
    """What stands in the brackets of an attribute that holds one number."""
    if name == "memory":
        return memory_effects(number)
    if name == "uwtable":
        return UNWIND_TABLES.get(number, str(number))
    if name == "captures":
        other, result = (CAPTURES.get(part, str(part)) for part in divmod(number, 16))
        return other if other == result else f"{other}, ret: {result}"
    if name in ATTRIBUTE_FLAGS:
        return " ".join(flags(ATTRIBUTE_FLAGS[name], number))
    return str(number)


def inline_assembly(operands: list[int]) -> str:
    """Spells an INLINEASM constant.

    The record holds flags, then the text and the constraints, each after its length.
    """
    marks, length = (*operands, 0, 0)[:2]
    code, constraints = (
        quoted(text([value & 255 for value in part]))
        for part in (operands[2 : 2 + length], operands[3 + length :])
    )
    return " ".join(["asm", *flags(ASM_FLAGS, marks), f"{code}, {constraints}"])
