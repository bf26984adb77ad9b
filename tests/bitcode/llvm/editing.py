"""Edits real modules at the level of records: renumbers their ids, and moves their debug records.

The tests hand the results to LLVM, which shares no table with us, to confirm what an edit did.
"""

import re
import subprocess
from graphlib import TopologicalSorter
from itertools import chain, compress, cycle, repeat
from typing import NamedTuple

from bitcode.bitstream.reader import read_bitstream
from bitcode.budget import Budget
from bitcode.llvm.graph import signed
from bitcode.llvm.roles import (
    CONSTANTS,
    GLOBALS,
    INSTRUCTIONS,
    LLVM_3_7,
    MODERN,
    TYPES,
    BlockId,
    Effect,
    OperandRole,
    layout,
)
from tests.bitcode.llvm.building import program
from tests.support.bitstream_writer import write

_SPACES = {
    OperandRole.T: "type",
    OperandRole.P: "attribute list",
    **dict.fromkeys((OperandRole.M, OperandRole.M0), "metadata"),
    **dict.fromkeys(
        (OperandRole.V, OperandRole.R, OperandRole.S, OperandRole.A, OperandRole.A1), "value"
    ),
}
_NO_METADATA_ID = (4, 6, 10, 35, 36)
_DEBUG_LOC, _DEBUG_LOC_AGAIN, _CALL = 35, 33, 34


class Reference(NamedTuple):
    operands: list
    index: int
    space: str
    role: OperandRole
    next_value: int
    body: object

    def get(self):
        operand = self.operands[self.index]
        if self.role in (OperandRole.V, OperandRole.R):
            return (self.next_value - operand) % 2**32
        if self.role is OperandRole.S:
            return self.next_value - signed(operand)
        return operand - (self.role in (OperandRole.M, OperandRole.A1, OperandRole.P))

    def set(self, number):
        distance = self.next_value - number
        if self.role in (OperandRole.V, OperandRole.R):
            number = distance % 2**32
        elif self.role is OperandRole.S:
            number = abs(distance) << 1 | (distance < 0)
        self.operands[self.index] = number + (
            self.role in (OperandRole.M, OperandRole.A1, OperandRole.P)
        )


class Module:
    """A single-module file, without the offsets and use-lists that an edit would spoil."""

    def __init__(self, data):
        self.blocks = read_bitstream(data, Budget(100)).blocks
        (self.top,) = [block for block in self.blocks if block.id == BlockId.MODULE]
        self.modern = self.top.records[0] == (1, [2])
        dropped = {BlockId.BLOCKINFO, BlockId.USELIST}
        for block in self.top.walk():
            offsets = block is self.top and self.modern
            block.blocks[:] = [
                inner
                for inner in block.blocks
                if inner.id not in dropped and not (offsets and inner.id == BlockId.VALUE_SYMTAB)
            ]
        kept = [code not in (13, 17) for code, _ in self.top.records]
        self.top.records[:] = compress(self.top.records, kept)
        for block in self.top.blocks:
            block.position = sum(kept[: block.position])
        for block in self.top.children(BlockId.METADATA):
            block.records[:] = [record for record in block.records if record[0] not in (38, 39)]
        self.bodies = self.top.children(BlockId.FUNCTION)
        self.types = [r for r in self.block(BlockId.TYPE).records if r[0] not in (1, 19)]
        self.references = []
        self.first_constant = {}
        self.debug_calls = set()
        self._find_references()

    def block(self, block_id):
        return self.top.children(block_id)[0]

    def write(self):
        return write(self.blocks)

    def renumber(self, space, random):
        """Shuffles the ids of one space, and rewrites every reference to match."""
        {
            "type": self._renumber_types,
            "constant": self._renumber_constants,
            "attribute": self._renumber_attributes,
            "metadata": self._renumber_metadata,
        }[space](random)

    def shuffle_debug_records(self, random):
        """Shuffles each run of neighbouring debug calls or records."""
        for body in self.bodies:
            units, location = [], None
            for code, operands in body.records:
                location = operands if code == _DEBUG_LOC else location
                if code in (_DEBUG_LOC, _DEBUG_LOC_AGAIN):
                    units[-1].append((_DEBUG_LOC, location))
                else:
                    units.append([(code, operands)])
            result, run = [], []
            for unit in units:
                code, operands = unit[0]
                if 61 <= code <= 66 or id(operands) in self.debug_calls:
                    run.append(unit)
                else:
                    result += [*random.sample(run, len(run)), unit]
                    run = []
            self._move_attachments(body, units, result + run)
            body.records[:] = [record for unit in result + run for record in unit]

    def _move_attachments(self, body, before, after):
        def instructions(units):
            counted = (Effect.VALUE, Effect.VOID, Effect.CALL)
            return [id(u) for u in units[1:] if INSTRUCTIONS[u[0][0]].effect in counted]

        old, new = instructions(before), instructions(after)
        for block in body.children(BlockId.METADATA_ATTACHMENT):
            for _, operands in block.records:
                if len(operands) % 2:
                    operands[0] = new.index(old[operands[0]])

    def _apply(self, space, order, first=0, body=None):
        """`order` lists the old positions in their new order."""
        new = {first + old: first + position for position, old in enumerate(order)}
        for reference in self.references:
            if reference.space == space and body in (None, reference.body):
                reference.set(new.get(reference.get(), reference.get()))

    def _renumber_types(self, random):
        records = self.block(BlockId.TYPE).records
        units = [records[n - (records[n - 1][0] == 19) : n + 1] for n in range(len(records))]
        units = [unit for unit in units if unit[-1][0] not in (1, 19)]
        numbers = {id(operands): n for n, (_, operands) in enumerate(self.types)}
        needs = {n: set() for n in random.sample(range(len(units)), len(units))}
        for reference in self.references:
            user = numbers.get(id(reference.operands))
            if user is not None and reference.get() < user:
                needs[user].add(reference.get())
        order = list(TopologicalSorter(needs).static_order())
        self._apply("type", order)
        records[1:] = [record for n in order for record in units[n]]

    def _renumber_constants(self, random):
        for owner in (self.top, *self.bodies):
            for block in owner.children(BlockId.CONSTANTS):
                units = list(zip(block.records[::2], block.records[1::2], strict=True))
                order = random.sample(range(len(units)), len(units))
                body = None if owner is self.top else owner
                self._apply("value", order, self.first_constant[block], body)
                block.records[:] = [record for n in order for record in units[n]]

    def _renumber_attributes(self, random):
        lists = self.block(BlockId.PARAMATTR).records
        order = random.sample(range(len(lists)), len(lists))
        self._apply("attribute list", order)
        lists[:] = [lists[n] for n in order]
        groups = self.block(BlockId.PARAMATTR_GROUP).records
        new = [0, *random.sample(range(1, len(groups) + 1), len(groups))]
        for _, operands in groups:
            operands[0] = new[operands[0]]
        for _, operands in lists:
            operands[:] = [new[group] for group in operands]

    def _renumber_metadata(self, random):
        records = self.block(BlockId.METADATA).records
        first = records[0][1][0] if records[0][0] == 35 else 0
        places = [n for n, (code, _) in enumerate(records) if code not in _NO_METADATA_ID]
        # LLVM wants strings and values before the nodes that use them.
        order = random.sample(range(len(places)), len(places))
        order.sort(key=lambda n: records[places[n]][0] not in (1, 2))
        self._apply("metadata", order, first)
        for place, record in zip(places, [records[places[n]] for n in order], strict=True):
            records[place] = record

    def _note(self, operands, roles, start=0, next_value=0, body=None):
        index = start
        for role in roles:
            if index >= len(operands):
                break
            space = _SPACES.get(role)
            if role is _METADATA_ARGUMENT:
                space, role = "metadata", OperandRole.R
            if space:
                self.references.append(Reference(operands, index, space, role, next_value, body))
            index += 1
            if role is OperandRole.V and self.references[-1].get() >= next_value:
                self._note(operands, [OperandRole.T], index)
                index += 1

    def _find_references(self):
        for code, operands in self.types:
            self._note(operands, _roles(TYPES[code]))
        for _, operands in self.block(BlockId.PARAMATTR_GROUP).records:
            self._note_attribute_types(operands)
        records = [record for record in self.top.records if record[0] in GLOBALS]
        start = 2 * self.modern
        for code, operands in records:
            self._note(operands, _roles(GLOBALS[code]), start)
        count = self._note_tables(self.top, len(records), None)
        defined = [ops[start] for code, ops in records if code == 8 and not ops[start + 2]]
        for type_id, body in zip(defined, self.bodies, strict=True):
            parameters = len(self.types[type_id][1]) - 2
            self._note_instructions(body, self._note_tables(body, count + parameters, body))

    def _note_attribute_types(self, operands):
        index = 2
        while index < len(operands):
            kind = operands[index]
            if kind == 6:
                self._note(operands, [OperandRole.T], index + 2)
            if kind in (3, 4):
                for _ in range(kind - 2):
                    index = operands.index(0, index + 1)
                index += 1
            else:
                index += (
                    4 + 2 * operands[index + 2] if kind == 8 else {0: 2, 5: 2, 7: 5}.get(kind, 3)
                )

    def _note_tables(self, owner, count, body):
        """Gives the next value id. Each constant gets a SETTYPE of its own, so that it can move."""
        for block in owner.children(BlockId.CONSTANTS):
            self.first_constant[block] = count
            typed, current = [], self.types.index((7, [32]))
            for code, operands in block.records:
                if code == 1:
                    (current,) = operands
                    continue
                typed += [(1, [current]), (code, operands)]
                self._note(typed[-2][1], [OperandRole.T])
                roles = _roles(CONSTANTS[code])
                next(roles)
                self._note(operands, roles, body=body)
                count += 1
            block.records[:] = typed
        for block in owner.children(BlockId.METADATA):
            for code, operands in block.records:
                self._note(operands, self._metadata_roles(code, operands), body=body)
        for block in owner.children(BlockId.METADATA_ATTACHMENT):
            for _, operands in block.records:
                self._note(
                    operands, cycle([OperandRole.LITERAL, OperandRole.M0]), len(operands) % 2
                )
        return count

    def _metadata_roles(self, code, operands):
        plain = {2: "T A", 3: "* M", 5: "* M", 10: "* M0", 36: "A * kind M0", 46: "* M0"}
        words = plain.get(code, "")
        if node := (MODERN if self.modern else LLVM_3_7).get(code):
            words = f"revision {node.words}"
            if operands[0] & node.sized_by:
                words = re.sub(r" (size|offset) ", r" \1:M ", words)
        return _roles(layout("", None, words))

    def _note_instructions(self, body, count):
        for code, operands in body.records[1:]:
            if code in (_DEBUG_LOC, _DEBUG_LOC_AGAIN):
                self._note(
                    operands,
                    [OperandRole.LITERAL, OperandRole.LITERAL, OperandRole.M, OperandRole.M],
                )
                continue
            known = INSTRUCTIONS[code]
            roles, defines = _roles(known.layout), known.effect is Effect.VALUE
            if code == 16:
                roles = [
                    OperandRole.T,
                    *[OperandRole.S, OperandRole.B] * ((len(operands) - 1) // 2),
                ]
            if known.effect is Effect.CALL:
                place = 2 + (operands[1] >> 17 & 1) if code == _CALL else 4
                _, result, *parameters = self.types[operands[place]][1]
                fixed = [
                    _METADATA_ARGUMENT if self.types[p][0] == 16 else OperandRole.R
                    for p in parameters
                ]
                head = [
                    OperandRole.P,
                    *[OperandRole.LITERAL] * (place - 1),
                    OperandRole.T,
                    OperandRole.V,
                ]
                roles, defines = (
                    chain(head, fixed, repeat(OperandRole.V)),
                    self.types[result][0] != 2,
                )
                if fixed.count(_METADATA_ARGUMENT) >= 3:
                    self.debug_calls.add(id(operands))
            self._note(operands, roles, 0, count, body)
            count += defines


_METADATA_ARGUMENT = object()


def _roles(known):
    return chain(known.head, cycle(known.repeat))


def llvm_text(data, *flags):
    """What LLVM reads in a module, without value names or provenance; None if it is invalid."""
    # DXIL's own data layout is one that LLVM now rejects.
    dxil = ["-data-layout=e"] if data[4] >> 2 == BlockId.MODULE else []
    command = [program("opt"), "-S", "-discard-value-names", *dxil, *flags]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        # Some invalid metadata sends LLVM round a cycle for ever.
        return None
    if done.returncode:
        return None
    lines = done.stdout.decode(errors="replace").splitlines()
    return [re.sub(r"\s*; preds = .*", "", line) for line in lines if not line.startswith(";")]


def program_text(data):
    """What LLVM reads in a module, once its debug info and provenance are gone."""
    lines = llvm_text(data, "-strip-debug") or []
    return [line for line in lines if not line.startswith(("source_filename", "^"))]


def only_provenance_differs(before, after):
    """Stripping leaves the producer, the debug module flags and DXC's sources in place."""
    marks = ("Version", "version", "debug-info", "dxc", ".hlsl", '!"-')
    changed = set(before) - set(after)
    return bool(changed) and all(
        line.startswith("!") and any(mark in line for mark in marks) for line in changed
    )
