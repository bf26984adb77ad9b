"""Reduces Khronos' SPIR-V grammar to the table in bitcode/spirv/grammar.json.

    python scripts/spirv_grammar.py PREFIX/include/spirv/unified1 > bitcode/spirv/grammar.json

The committed table is from SPIRV-Headers 1.4.350.0. An older release, such as Debian's
spirv-headers, works too, and leaves the newer opcodes unknown.

An instruction or an enumerant becomes its name and then its operands. An operand is a letter from
ROLES or the name of an enumeration; `+` joins a pair, and `*` repeats.
"""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROLES = {
    "IdResultType": "T",
    "IdResult": "R",
    "IdRef": "I",
    "IdScope": "I",
    "IdMemorySemantics": "I",
    "LiteralInteger": "L",
    "LiteralFloat": "L",
    "LiteralString": "S",
    "LiteralContextDependentNumber": "N",
    "LiteralExtInstInteger": "X",
    "LiteralSpecConstantOpInteger": "O",
    # Only OpSwitch has this pair, and its literal is as wide as the selector.
    "PairLiteralIntegerIdRef": "N+I",
    "PairIdRefLiteralInteger": "I+L",
    "PairIdRefIdRef": "I+I",
}
SETS = {
    "GLSL.std.450": "glsl.std.450",
    "OpenCL.std": "opencl.std.100",
    "DebugInfo": "debuginfo",
    "OpenCL.DebugInfo.100": "opencl.debuginfo.100",
    "NonSemantic.Shader.DebugInfo.100": "nonsemantic.shader.debuginfo.100",
    "NonSemantic.DebugPrintf": "nonsemantic.debugprintf",
    "SPV_AMD_gcn_shader": "spv-amd-gcn-shader",
    "SPV_AMD_shader_ballot": "spv-amd-shader-ballot",
    "SPV_AMD_shader_explicit_vertex_parameter": "spv-amd-shader-explicit-vertex-parameter",
    "SPV_AMD_shader_trinary_minmax": "spv-amd-shader-trinary-minmax",
}


def row(name: str, operands: list[Json]) -> str:
    kinds = [(str(each["kind"]), each.get("quantifier") == "*") for each in operands]
    roles = (ROLES.get(kind, kind) + "*" * repeats for kind, repeats in kinds)
    return " ".join([name, *roles])


def instructions(grammar: Json) -> dict[int, str]:
    # In reverse, so that an opcode keeps its first name rather than an alias.
    rows = {
        entry["opcode"]: row(entry["opname"], entry.get("operands", []))
        for entry in reversed(grammar["instructions"])
    }
    return dict(sorted(rows.items()))


def enumerations(grammar: Json, category: str) -> dict[str, dict[int, str]]:
    return {
        kind["kind"]: {
            int(str(entry["value"]), 0): row(entry["enumerant"], entry.get("parameters", []))
            for entry in reversed(kind["enumerants"])
        }
        for kind in grammar.get("operand_kinds", [])
        if kind["category"] == category
    }


def table(folder: Path) -> Json:
    core = json.loads((folder / "spirv.core.grammar.json").read_text())
    sets = {
        name: json.loads((folder / f"extinst.{file}.grammar.json").read_text())
        for name, file in SETS.items()
    }
    version = f"{core['major_version']}.{core['minor_version']} revision {core['revision']}"
    both = core, sets["OpenCL.DebugInfo.100"]
    return {
        "source": f"SPIRV-Headers, grammar {version}, reduced by scripts/spirv_grammar.py",
        "copyright": " ".join(filter(None, core["copyright"])),
        "core": instructions(core),
        "sets": {name: instructions(grammar) for name, grammar in sets.items()},
        "values": {k: v for grammar in both for k, v in enumerations(grammar, "ValueEnum").items()},
        "masks": {k: v for grammar in both for k, v in enumerations(grammar, "BitEnum").items()},
    }


if __name__ == "__main__":
    sections = (f'"{key}": {json.dumps(value)}' for key, value in table(Path(sys.argv[1])).items())
    print("{\n" + ",\n".join(sections) + "\n}")
