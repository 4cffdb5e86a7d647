"""LiME's own format, which AVML also writes: a header before each range of RAM."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents
from memaudit.images.extents import CUT_SHORT, UNPLACED, Extent, FileImage, unplaced_rest
from memaudit.images.source import Source
from memaudit.ranges import Range
from memaudit.units import MIB

MAGIC = b"EMiL"
VERSION = 1
HEADER = struct.Struct("<4sIQQ8x")
_ZERO_TAIL = 4 * MIB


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


def zero_tail(image: Source) -> list[str]:
    """After one slow page, LiME by default writes zeros for the rest of the range.

    The top of RAM holds the kernel's first allocations, so zeros there are not real.
    """
    if image.origin.format != "lime" or not isinstance(image, FileImage) or image.zeros_are_real:
        return []
    for top in image.ranges[-1:]:
        with suppress(UnreadableError):
            if top.size > 4 * _ZERO_TAIL and image.read(top.end - _ZERO_TAIL, _ZERO_TAIL) == bytes(
                _ZERO_TAIL
            ):
                return ["the image ends in zeros, as when LiME times out: capture with timeout=0"]
    return []
