"""LLVM's tools that take modules: `llvm-link` and `opt`."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from workers.compilers.arguments import Options, Quoting, uses
from workers.compilers.family import Family

# They take every option with one dash or two, and its value after `=` or as a word.
_OPTIONS = {
    dashes + name: use
    for dashes in ("", "-")
    for name, use in uses(
        output="-o",
        read="-override -load -load-pass-plugin -summary-index -sample-profile-file -profile-file",
        setting="-p -passes -aa-pipeline -mtriple -march -mcpu -mattr -data-layout -import",
    ).items()
}
# Dumps call a pass by its class. A pipeline's name for it follows from that, but for these.
_PIPELINE_NAMES = {
    "AggressiveInstCombine": "aggressive-instcombine",
    "ArgumentPromotion": "argpromotion",
    "ConstantHoisting": "consthoist",
    "ConstantMerge": "constmerge",
    "CorrelatedValuePropagation": "correlated-propagation",
    "DeadArgumentElimination": "deadargelim",
    "GCOVProfiler": "insert-gcov-profiling",
    "IndVarSimplify": "indvars",
    "Inliner": "inline",
    "LoopFullUnroll": "loop-unroll-full",
    "LoopIdiomRecognize": "loop-idiom",
    "LoopInstSimplify": "loop-instsimplify",
    "LoopLoadElimination": "loop-load-elim",
    "LoopSimplifyCFG": "loop-simplifycfg",
    "MergeFunctions": "mergefunc",
    "MergedLoadStoreMotion": "mldst-motion",
    "PostOrderFunctionAttrs": "function-attrs",
    "Promote": "mem2reg",
    "Sinking": "sink",
    "TailCallElim": "tailcallelim",
}


class _LlvmTool(Family):
    options = Options(_OPTIONS, {f"{name}=": use for name, use in _OPTIONS.items()})
    source_suffixes = (".ll", ".bc")
    takes_modules = True
    infix: str

    def quoting(self, args: Sequence[str]) -> Quoting:
        return Quoting.WINDOWS if os.name == "nt" else Quoting.GNU

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        return f"{sources[0].stem}.{self.infix}.{'ll' if '-S' in options else 'bc'}"


class LlvmLink(_LlvmTool):
    name = "llvm-link"
    programs = ("llvm-link",)
    infix = "linked"


class Opt(_LlvmTool):
    name = "opt"
    programs = ("opt",)
    infix = "opt"
    writes_nothing = (*Family.writes_nothing, "-disable-output", "--disable-output")
    # The last two add one dump of the whole module, before any pass (LLVM 16 and later).
    dump_flags = ("-print-after-all", "-print-changed", "-filter-passes=none")
    first_dumps = ("At Start",)
    module_dump_flags = ("-print-module-scope",)
    pass_runner = "opt"

    def single_pass_flags(self, name: str) -> list[tuple[str, ...]]:
        """`GVNSinkPass` is `gvn-sink` in a pipeline, and `InstCombinePass` is `instcombine`."""
        stem = name.removesuffix("Pass")
        hyphenated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", stem)
        guesses = dict.fromkeys([_PIPELINE_NAMES.get(stem, hyphenated.lower()), stem.lower()])
        return [(f"-passes={guess}", "-S") for guess in guesses]
