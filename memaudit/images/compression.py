"""gzip, zlib, xz, zstd and bzip2. The libraries' own file readers pass over trailing data."""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents
from memaudit.units import MIB

_INPUT_SIZE = MIB // 2
_PIECE_SIZE = 2 * MIB
_XZ_MEMORY_LIMIT = 256 * MIB


class _Codec(NamedTuple):
    decompressor: Callable[[], Any]
    error: Any


def _codec(name: str) -> _Codec:
    if name == "xz":
        import lzma

        return _Codec(partial(lzma.LZMADecompressor, memlimit=_XZ_MEMORY_LIMIT), lzma.LZMAError)
    if name == "bzip2":
        import bz2

        return _Codec(bz2.BZ2Decompressor, OSError)
    if name == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return _Codec(zstd.ZstdDecompressor, zstd.ZstdError)
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP if name == "gzip" else igzip_lib.DECOMP_ZLIB
    return _Codec(partial(igzip_lib.IgzipDecompressor, flag), igzip_lib.IsalError)


def recognise(head: bytes) -> str | None:
    # pzstd starts with a skippable frame.
    if head.startswith(b"\x28\xb5\x2f\xfd") or (head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
        return "zstd"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return "bzip2"
    return "zlib" if _is_zlib(head) else None


def _is_zlib(head: bytes) -> bool:
    """Its header is too weak a magic. LiME's `compress=1` starts 38 8D."""
    try:
        return bool(zlib.decompressobj().decompress(head, MIB))
    except zlib.error:
        return head.startswith(b"\x38\x8d")


def decompress(name: str, contents: Contents) -> Iterator[bytes]:
    """Every member of the stream, one after another. Zeros may pad them."""
    codec = _codec(name)
    member = None
    for data in _input(contents):
        while data := data if member else data.lstrip(b"\0"):
            member = member or codec.decompressor()
            try:
                yield from _drain(member, data)
            except codec.error as error:
                raise UnreadableError(f"the {name} stream cannot be decoded: {error}") from None
            member, data = (None, member.unused_data) if member.eof else (member, b"")
    if member:
        raise UnreadableError(f"the {name} stream is cut short")


def _input(contents: Contents) -> Iterator[bytes]:
    offset = 0
    while data := contents.read(offset, _INPUT_SIZE):
        yield data
        offset += len(data)


def _drain(member: Any, data: bytes) -> Iterator[bytes]:
    while not member.eof and (piece := member.decompress(data, _PIECE_SIZE)):
        yield piece
        data = b""
