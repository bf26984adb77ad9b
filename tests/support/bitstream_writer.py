"""Writes bitstreams: whole trees of blocks, or, field by field, what no compiler writes."""

from contextlib import contextmanager

MAGIC = b"BC\xc0\xde"
FIXED, VBR, ARRAY, CHAR6, BLOB = range(1, 6)


class Writer:
    def __init__(self):
        self.data = bytearray(MAGIC)
        self.width = 2
        self._bits = self._count = 0

    def fixed(self, value, width):
        self._bits |= value << self._count
        self._count += width
        while self._count >= 8:
            self.data.append(self._bits & 255)
            self._bits >>= 8
            self._count -= 8

    def vbr(self, value, width=6):
        more = 1 << (width - 1)
        while value >= more:
            self.fixed(value % more | more, width)
            value >>= width - 1
        self.fixed(value, width)

    def align(self):
        self.fixed(0, -(8 * len(self.data) + self._count) % 32)

    def entry(self, abbreviation_id):
        self.fixed(abbreviation_id, self.width)

    @contextmanager
    def block(self, block_id, width=4):
        self.entry(1)
        self.vbr(block_id, 8)
        self.vbr(width, 4)
        self.align()
        self.fixed(0, 32)
        start, outer, self.width = len(self.data), self.width, width
        yield
        self.entry(0)
        self.align()
        self.width = outer
        self.data[start - 4 : start] = ((len(self.data) - start) // 4).to_bytes(4, "little")

    def record(self, code, operands):
        self.entry(3)
        for value in (code, len(operands), *operands):
            self.vbr(value)

    def abbreviation(self, *fields):
        """A field is a literal, `(encoding,)` or `(encoding, width)`."""
        self.entry(2)
        self.vbr(len(fields), 5)
        for field in fields:
            self.fixed(isinstance(field, int), 1)
            if isinstance(field, int):
                self.vbr(field, 8)
            else:
                self.fixed(field[0], 3)
                for width in field[1:]:
                    self.vbr(width, 5)

    def blob(self, data):
        self.vbr(len(data))
        self.align()
        self.data += data
        self.align()

    def tree(self, block):
        """Writes a decoded block with no abbreviation but those that blobs need."""
        with self.block(block.id):
            inner = block.blocks[::-1]
            next_id = 4
            for index, (code, operands) in enumerate(block.records):
                while inner and inner[-1].position <= index:
                    self.tree(inner.pop())
                if index in block.blobs:
                    self.abbreviation(code, *operands, (BLOB,))
                    self.entry(next_id)
                    self.blob(block.blobs[index])
                    next_id += 1
                else:
                    self.record(code, operands)
            while inner:
                self.tree(inner.pop())


def write(blocks):
    writer = Writer()
    for block in blocks:
        writer.tree(block)
    return bytes(writer.data)
