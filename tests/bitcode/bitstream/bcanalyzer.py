"""Puts our reading of a bitstream and llvm-bcanalyzer's into one form."""

import re
import subprocess

from bitcode.bitstream.blocks import BLOCKINFO
from bitcode.bitstream.reader import read_bitstream
from bitcode.budget import Budget
from tests.support.tools import newest

_TAG = re.compile(r"^ *<(/?)(\w+)([^>]*?)(/?)>")
_OPERAND = re.compile(r" op\d+=(-?\d+)")


def theirs(data):
    """Each block's id and length, each record's code and operands, and each block's end."""
    command = [newest("llvm-bcanalyzer"), "--dump", "--non-symbolic", "--disable-histogram"]
    dump = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    events = []
    for line in dump.decode("latin-1").split("\n"):
        if not (tag := _TAG.match(line)) or tag[2] in ("BLOCKINFO_BLOCK", "BITCODE_WRAPPER_HEADER"):
            continue
        closes, name, fields, _ = tag.groups()
        if closes:
            events.append("end")
        elif words := re.search(r"NumWords=(\d+)", fields):
            events.append(("block", _number("BlockID", name, fields), int(words[1])))
        else:
            operands = [int(value) % 2**64 for value in _OPERAND.findall(fields)]
            events.append((_number("codeid", name, fields), operands))
    return events


def _number(field, name, fields):
    return int(re.search(rf"(?:{field}=|Unknown[A-Za-z]+)(\d+)", name + fields)[1])


def ours(data):
    return [event for block in read_bitstream(data, Budget(100)).blocks for event in _events(block)]


def _events(block):
    if block.id == BLOCKINFO:
        return
    yield "block", block.id, (block.end - block.start) // 4
    done = 0
    for inner in block.blocks:
        yield from block.records[done : inner.position]
        yield from _events(inner)
        done = inner.position
    yield from block.records[done:]
    yield "end"
