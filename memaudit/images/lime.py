"""LiME's own format, which AVML also writes: a header before each range of RAM."""

import struct
from collections.abc import Iterator

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents
from memaudit.images.extents import CUT_SHORT, UNPLACED, Extent, unplaced_rest
from memaudit.images.source import Source
from memaudit.ranges import Range

MAGIC = b"EMiL"
VERSION = 1
HEADER = struct.Struct("<4sIQQ8x")


def header(memory: Range) -> bytes:
    return HEADER.pack(MAGIC, VERSION, memory.start, memory.end - 1)


def parse_header(raw: bytes, magic: bytes = MAGIC, version: int = VERSION) -> Range | None:
    if len(raw) < HEADER.size:
        raise UnreadableError(CUT_SHORT)
    found_magic, found_version, start, last = HEADER.unpack(raw)
    if (found_magic, found_version) != (magic, version) or not start <= last < UNPLACED:
        return None
    return Range(start, last + 1)


def layout(contents: Contents, image: Source) -> Iterator[Extent]:
    offset = previous_end = 0
    while raw := contents.read(offset, HEADER.size):
        memory = parse_header(raw)
        # After a failed write LiME moves on with no padding, so the next header is misplaced.
        if memory is None or memory.start < previous_end:
            yield unplaced_rest(offset, image, "a LiME header is missing or out of order")
            return
        yield Extent(memory.start, memory.size, offset + HEADER.size)
        offset += HEADER.size + memory.size
        previous_end = memory.end
