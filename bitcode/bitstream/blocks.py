"""A decoded bitstream, as plain data."""

from collections.abc import Container, Iterator
from typing import Final, NamedTuple, Protocol

Record = tuple[int, list[int]]
"""A code and its operands. Characters are ASCII, however they were packed."""

BLOCKINFO = 0


class Undecoded(Protocol):
    """The content of a block that the reader passed over."""

    def decode(self, block: "Block", unwanted: Container[int] | None) -> "Block": ...

    def find(self, block: "Block", block_id: int, after: int) -> list["Block"]: ...

    def spelling(self, block: "Block") -> object:
        """The block's bytes, with all that decides how they decode."""


class Block:
    """A block's content, free of the abbreviations that it was written with."""

    __slots__ = ("blobs", "blocks", "end", "id", "position", "records", "start", "undecoded")

    def __init__(
        self, block_id: int, start: int, end: int, position: int, undecoded: Undecoded | None = None
    ) -> None:
        self.id: Final = block_id
        self.start: Final = start
        """The byte at which the content starts, after the block's header."""
        self.end: Final = end
        self.position = position
        """How many of the parent's records come before this block."""
        self.records: list[Record] = []
        self.blobs: dict[int, bytes] = {}
        """The blob that ends a record, by the record's index."""
        self.blocks: list[Block] = []
        self.undecoded: Final = undecoded
        """Set if the block is deferred. It then looks empty, and `load` gives its content."""

    def load(self) -> "Block":
        """The block with its content. A deferred one is decoded anew on each call, and not kept."""
        return self.undecoded.decode(self, None) if self.undecoded else self

    def head(self, unwanted: Container[int] = ()) -> "Block":
        """Like `load`, but it may stop after two records.

        A run of abbreviated records with an `unwanted` code may become one record of that code,
        whose only operand is their count.
        """
        return self.undecoded.decode(self, unwanted) if self.undecoded else self

    def find(self, block_id: int, after: int = 0) -> list["Block"]:
        """The sub-blocks of that id that start after a byte, with the least decoding."""
        if self.undecoded:
            return self.undecoded.find(self, block_id, max(after, self.start))
        return [block for block in self.children(block_id) if block.start > after]

    def children(self, block_id: int) -> list["Block"]:
        return [block for block in self.blocks if block.id == block_id]

    def shares_content_with(self, other: "Block") -> bool:
        """Whether two blocks from `read_pair` are known to be equal, with their sub-blocks."""
        if self.undecoded and other.undecoded:
            return self.undecoded.spelling(self) == other.undecoded.spelling(other)
        return self.records is other.records

    def walk(self) -> Iterator["Block"]:
        """This block and all below it, in file order."""
        pending = [self]
        while pending:
            block = pending.pop().load()
            yield block
            pending += reversed(block.blocks)


class Bitstream(NamedTuple):
    """The top-level blocks, and the bytes around them."""

    data: bytes
    start: int
    """Where the magic stands: 0 unless the stream is wrapped."""
    end: int
    """Where the last block ends."""
    blocks: tuple[Block, ...]
