"""kdump's compressed format, as makedumpfile and QEMU write it: each page packed on its own."""

import struct
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import cramjam
import numpy as np
from isal import isal_zlib
from lzallright import LZOCompressor, LZOError

from memaudit.errors import UnreadableError
from memaudit.images import flattened
from memaudit.images.contents import Contents, PlainFile
from memaudit.images.extents import CUT_SHORT, EXTENT_LIMIT
from memaudit.images.source import SeekableSource, Source
from memaudit.ranges import Gap, Range, merge, subtract
from memaudit.result import Origin
from memaudit.units import GIB, KIB, MIB

MAGIC = b"KDUMP   "
_HEADER = struct.Struct("<8xi412xIiII")
_SUB_HEADER = struct.Struct("<8xii56xQ")
_DESCRIPTOR = struct.Struct("<QII8x")
_INCOMPLETE = 8
_ZERO_PAGES_LEFT_OUT = 1
_ERASE_INFO_VERSION = 5
_BITMAPS_LIMIT = GIB
_PIPED_DESCRIPTORS_LIMIT = 6 * GIB
_DAMAGED = "a page of the dump is damaged"

_UNPACK: dict[int, Callable[[bytes, int], bytes]] = {
    0: lambda data, size: data,
    0x01: lambda data, size: isal_zlib.decompressobj().decompress(data, size + 1),
    0x02: LZOCompressor.decompress,
    0x04: lambda data, size: _unpack_into(cramjam.snappy.decompress_raw_into, data, size),
    0x20: lambda data, size: _unpack_into(cramjam.zstd.decompress_into, data, size),
}
_UNPACK_ERRORS: Any = (isal_zlib.error, cramjam.DecompressionError, LZOError)


def _unpack_into(unpack: Callable[[bytes, bytearray], int], data: bytes, size: int) -> bytes:
    page = bytearray(size)
    return bytes(page[: unpack(data, page)])


class KdumpImage(SeekableSource):
    def __init__(self, origin: Origin, scope: str, contents: Contents) -> None:
        super().__init__(origin, scope)
        self.parallel = isinstance(contents, PlainFile)
        is_flattened = contents.read(0, len(flattened.MAGIC)) == flattened.MAGIC
        try:
            self._file = contents.random_access()
        except UnreadableError:
            self._file = flattened.Buffered(contents)
        self._stored_size = self._file.size
        self._dumped: list[Range] = []
        try:
            if is_flattened:
                self._file = flattened.Flattened(self._file)
                if self._stored_size is not None:
                    self._file.index_all()
            self._read_headers()
        except UnreadableError as error:
            self.doubts.append(str(error))
        self.checks.append(self._check_ending)

    def _read_headers(self) -> None:
        raw = self._file.read_exactly(0, _HEADER.size)
        if raw.startswith(b"\x7fELF"):
            raise UnreadableError("this is a flattened ELF dump: rebuild it with makedumpfile -R")
        version, status, self._page_size, sub_header_pages, bitmap_pages = _HEADER.unpack(raw)
        page = self._page_size
        sane = page in (4 * KIB, 16 * KIB, 64 * KIB) and bitmap_pages * page <= _BITMAPS_LIMIT
        if not raw.startswith(MAGIC) or not sane:
            raise UnreadableError("the kdump header is damaged, or of a 32-bit machine")
        level, split, erased = _SUB_HEADER.unpack(self._file.read_exactly(page, _SUB_HEADER.size))
        for flaw, doubt in (
            (status & _INCOMPLETE, "makedumpfile marked this dump as incomplete"),
            (level & ~_ZERO_PAGES_LEFT_OUT, f"the dump was filtered (dump level {level})"),
            (erased and version >= _ERASE_INFO_VERSION, "makedumpfile erased parts of this dump"),
        ):
            if flaw:
                self.doubts.append(doubt)
        if split:
            raise UnreadableError("this is one part of a split dump: use makedumpfile --reassemble")
        bitmaps, size = (1 + sub_header_pages) * page, bitmap_pages * page // 2
        existing = self._read_bitmap(bitmaps, size)
        dumped = self._read_bitmap(bitmaps + size, size)
        self.ranges = self._dumped = self._with_descriptors(dumped)
        self.gaps = [
            Gap(each.start, each.end, reason)
            for missing, reason in (
                (subtract(existing, dumped), "filtered out of the dump"),
                (subtract(dumped, self._dumped), CUT_SHORT),
            )
            for each in missing
        ]
        self._descriptors = bitmaps + 2 * size
        self._pages_before = [0, *accumulate(each.size // page for each in self._dumped)]
        self._shared = (-1, b"")

    def _with_descriptors(self, dumped: list[Range]) -> list[Range]:
        """A small bitmap can promise terabytes, but the file has room for only so many pages."""
        room = (self._stored_size or _PIPED_DESCRIPTORS_LIMIT) // _DESCRIPTOR.size
        left, kept = room * self._page_size, []
        for each in dumped:
            if left > 0:
                kept.append(Range(each.start, min(each.end, each.start + left)))
            left -= each.size
        return kept

    def _read_bitmap(self, offset: int, size: int) -> list[Range]:
        ranges: list[Range] = []
        for part in Range(0, size).pieces(MIB):
            raw = np.frombuffer(self._file.read_exactly(offset + part.start, part.size), np.uint8)
            bits = np.pad(np.unpackbits(raw, bitorder="little"), 1)
            edges = (np.flatnonzero(bits[1:] != bits[:-1]) + 8 * part.start) * self._page_size
            if len(ranges) + len(edges) // 2 > EXTENT_LIMIT:
                raise UnreadableError(f"the dump has over {EXTENT_LIMIT:,} ranges")
            ranges += map(Range, edges[::2].tolist(), edges[1::2].tolist())
        return merge(ranges)

    def read_into(self, address: int, buffer: memoryview) -> None:
        index = bisect_right(self._dumped, address, key=lambda each: each.start) - 1
        if index < 0 or address + len(buffer) > self._dumped[index].end:
            raise UnreadableError(f"the dump does not hold address {address:#x}")
        first, skipped = divmod(address - self._dumped[index].start, self._page_size)
        count = -(-(skipped + len(buffer)) // self._page_size)
        position = self._descriptors + (self._pages_before[index] + first) * _DESCRIPTOR.size
        table = self._file.read_exactly(position, count * _DESCRIPTOR.size)
        for offset, size, flags in _DESCRIPTOR.iter_unpack(table):
            # All zero pages share one stored page.
            if offset != self._shared[0]:
                self._shared = offset, self._read_page(offset, size, flags)
            part = memoryview(self._shared[1])[skipped : skipped + len(buffer)]
            buffer[: len(part)] = part
            buffer, skipped = buffer[len(part) :], 0

    def _read_page(self, offset: int, size: int, flags: int) -> bytes:
        if not offset:
            raise UnreadableError(CUT_SHORT)
        if flags not in _UNPACK or size > self._page_size:
            raise UnreadableError(_DAMAGED)
        try:
            page = _UNPACK[flags](self._file.read_exactly(offset, size), self._page_size)
        except _UNPACK_ERRORS:
            raise UnreadableError(_DAMAGED) from None
        if len(page) != self._page_size:
            raise UnreadableError(_DAMAGED)
        return page

    def _check_ending(self, _: Source) -> None:
        if isinstance(self._file, flattened.Flattened):
            try:
                self._file.index_all()
            except UnreadableError as error:
                self.doubts.append(str(error))
            if self._file.unfinished:
                self.doubts.append("the flattened dump has no end mark")
