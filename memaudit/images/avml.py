"""AVML's compressed format, decoded into the LiME format that it wraps."""

from collections.abc import Iterator

import cramjam

from memaudit.errors import UnreadableError
from memaudit.images import lime
from memaudit.images.contents import Contents
from memaudit.units import MIB

_MAGIC = b"AVML"
_VERSION = 2
_STREAM_IDENTIFIER = b"\xff\x06\0\0sNaPpY"
_COMPRESSED, _STORED = 0, 1
_CRC_SIZE = 4
_TRAILER_SIZE = 8
_DAMAGED = "an AVML record is damaged"


def decode(contents: Contents) -> Iterator[bytes]:
    offset = 0
    while raw := contents.read(offset, lime.HEADER.size):
        memory = lime.parse_header(raw, _MAGIC, _VERSION)
        if memory is None:
            raise UnreadableError(_DAMAGED)
        yield lime.header(memory)
        start = offset = offset + len(raw)
        left = memory.size
        while left > 0:
            plain, offset = _decode_chunks(contents, offset, min(left, 2 * MIB))
            left -= len(plain)
            yield plain
        trailer = int.from_bytes(contents.read_exactly(offset, _TRAILER_SIZE), "little")
        if left or trailer != offset - start:
            raise UnreadableError(_DAMAGED)
        offset += _TRAILER_SIZE


def _decode_chunks(contents: Contents, offset: int, wanted: int) -> tuple[bytes, int]:
    """Snappy chunks worth `wanted` bytes or more, and the offset after them."""
    frames = [_STREAM_IDENTIFIER]
    try:
        while wanted > 0:
            header = contents.read_exactly(offset, 4)
            body = contents.read_exactly(offset + 4, int.from_bytes(header[1:], "little"))
            offset += len(header) + len(body)
            if header[0] == _COMPRESSED:
                wanted -= cramjam.snappy.decompress_raw_len(body[_CRC_SIZE:])
            elif header[0] == _STORED:
                wanted -= len(body) - _CRC_SIZE
            elif header[0] >= 0x80:
                continue
            frames += (header, body)
        return bytes(cramjam.snappy.decompress(b"".join(frames))), offset
    except cramjam.DecompressionError:
        raise UnreadableError(_DAMAGED) from None
