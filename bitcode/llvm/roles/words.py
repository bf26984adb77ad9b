"""How textual IR spells the numbers in records."""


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
