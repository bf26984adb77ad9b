"""Rewrites SPIR-V through SPIRV-Tools' text form, so that tests do not lean on our own reader."""

import re
import subprocess

from tests.support.tools import tool


def disassemble(data):
    """One string for each instruction."""
    command = [tool("spirv-dis"), "--raw-id", "--no-header", "--no-indent", "-"]
    text = subprocess.run(command, input=data, capture_output=True, check=True).stdout.decode()
    return re.findall(r'(?:[^"\n]|"(?:[^"\\]|\\.)*")+', text, re.DOTALL)


def assemble(lines, like=None):
    """The module, with the version and generator of `like`."""
    command = [tool("spirv-as"), "--preserve-numeric-ids", "-o", "-", "-"]
    done = subprocess.run(command, input="\n".join(lines).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    return like[:12] + done.stdout[12:] if like else done.stdout


def renumbered(lines, random):
    token = re.compile(r'"(?:[^"\\]|\\.)*"|%\d+', re.DOTALL)
    ids = sorted({found for line in lines for found in token.findall(line) if found[0] == "%"})
    new = dict(zip(ids, random.sample(ids, len(ids)), strict=True))
    return [token.sub(lambda found: new.get(found[0], found[0]), line) for line in lines]


def shuffled(lines, pattern, random):
    """The lines that match, in another order among the places that they held."""
    places = [at for at, line in enumerate(lines) if re.search(pattern, line)]
    order = dict(zip(places, random.sample(places, len(places)), strict=True))
    return [lines[order.get(at, at)] for at in range(len(lines))]
