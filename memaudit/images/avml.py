"""AVML's compressed format, decoded into the LiME format that it wraps."""

from collections.abc import Iterator

import cramjam

from memaudit.errors import UnreadableError
from memaudit.images import lime
from memaudit.images.contents import Contents
from memaudit.units import KIB

_MAGIC = b"AVML"
_VERSION = 2
_STREAM_IDENTIFIER = b"\xff\x06\0\0sNaPpY"
_COMPRESSED, _STORED = 0, 1
_CRC_SIZE = 4
_BATCH = 32
_LARGEST_CHUNK = 80 * KIB
_SMALLEST_AVERAGE = KIB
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
            plain, offset = _decode_chunks(contents, offset, left)
            left -= len(plain)
            yield plain
        trailer = int.from_bytes(contents.read_exactly(offset, _TRAILER_SIZE), "little")
        if left or trailer != offset - start:
            raise UnreadableError(_DAMAGED)
        offset += _TRAILER_SIZE


def _decode_chunks(contents: Contents, offset: int, wanted: int) -> tuple[bytes, int]:
    """A batch of Snappy chunks, ending with the one that makes up `wanted`, and the next offset."""
    frames = [_STREAM_IDENTIFIER]
    try:
        for _ in range(_BATCH):
            header = contents.read_exactly(offset, 4)
            if (size := int.from_bytes(header[1:], "little")) > _LARGEST_CHUNK:
                raise UnreadableError(_DAMAGED)
            body = contents.read_exactly(offset + 4, size)
            offset += len(header) + len(body)
            if header[0] == _COMPRESSED:
                wanted -= cramjam.snappy.decompress_raw_len(body[_CRC_SIZE:])
            elif header[0] == _STORED:
                wanted -= len(body) - _CRC_SIZE
            frames += (header, body)
            if wanted <= 0:
                break
        plain = bytes(cramjam.snappy.decompress(b"".join(frames)))
    except cramjam.DecompressionError:
        raise UnreadableError(_DAMAGED) from None
    # AVML fills every chunk but a record's last.
    if wanted > 0 and len(plain) < _BATCH * _SMALLEST_AVERAGE:
        raise UnreadableError(_DAMAGED)
    return plain, offset
