"""`spirv-opt`, the optimiser of SPIRV-Tools."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from workers.compilers.arguments import Options, uses
from workers.compilers.family import Family


class SpirvOpt(Family):
    name = "spirv-opt"
    programs = ("spirv-opt",)
    records_own_path = False
    options = Options(
        uses(output="-o", setting="--set-spec-const-default-value --convert-to-sampled-image"),
        uses(read="-Oconfig="),
    )
    source_suffixes = (".spv",)
    takes_modules = True
    dump_flags = ("--print-all",)
    dump_heading = rb"(?m)^; IR (?:before pass |(?=after last pass))([^\n]{1,400})$"
    dumps_precede_passes = True
    first_dumps = ("the input",)

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        return f"{sources[0].stem}.opt.spv"
