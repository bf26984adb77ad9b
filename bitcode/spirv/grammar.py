"""The names and operand roles of SPIR-V, from the table that scripts/spirv_grammar.py writes."""

import json
import re
from importlib.resources import files
from typing import NamedTuple


class GrammarRule(NamedTuple):
    """An instruction or an enumerant, and the operands that follow it."""

    name: str
    roles: tuple[str, ...]


def _forms(rows: dict[str, str]) -> dict[int, GrammarRule]:
    split = ((int(number), row.split()) for number, row in rows.items())
    return {number: GrammarRule(words[0], tuple(words[1:])) for number, words in split}


_TABLE = json.loads(files(__package__).joinpath("grammar.json").read_bytes())

CORE = _forms(_TABLE["core"])
SETS = {name: _forms(rows) for name, rows in _TABLE["sets"].items()}
VALUES = {name: _forms(rows) for name, rows in _TABLE["values"].items()}
MASKS = {name: _forms(rows) for name, rows in _TABLE["masks"].items()}
SHADER_DEBUG_INFO = "NonSemantic.Shader.DebugInfo.100"
DEBUG_SETS = frozenset({"DebugInfo", "OpenCL.DebugInfo.100", SHADER_DEBUG_INFO})


def grammar_name(imported: str) -> str:
    """The key in SETS for an imported set. Later versions of the shader debug info only add."""
    is_version = re.fullmatch(r"NonSemantic\.Shader\.DebugInfo\.\d+", imported)
    return SHADER_DEBUG_INFO if is_version else imported


def is_debug_set(imported: str) -> bool:
    return grammar_name(imported) in DEBUG_SETS
