"""Memory that arrives through a pipe."""

from collections.abc import Iterator

from memaudit.errors import UnreadableError
from memaudit.images.contents import Stream
from memaudit.ranges import PAGE_SIZE, Range


def receive(stream: Stream, offset: int, memory: Range, buffer: memoryview) -> Iterator[Range]:
    """Blocks of `memory`, whose bytes start at `offset` in the stream."""
    for piece in memory.pieces(len(buffer) - len(buffer) % PAGE_SIZE):
        count = stream.read_into(offset + piece.start - memory.start, buffer[: piece.size])
        if count >= PAGE_SIZE or count == piece.size:
            whole = count if count == piece.size else count - count % PAGE_SIZE
            yield Range(piece.start, piece.start + whole)
        if count < piece.size:
            raise UnreadableError(f"the stream ended early, at address {piece.start + count:#x}")
