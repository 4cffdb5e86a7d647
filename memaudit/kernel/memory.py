"""The kernel's virtual memory.

On a live machine only the bytes asked for are read, and nothing but page tables is cached: a
cached page would be one more copy of whatever lies beside the structure.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np
import stringzilla
from numpy.typing import NDArray

from memaudit.errors import UnreadableError
from memaudit.images.source import Source
from memaudit.kernel.paging import Paging
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.text import decode_name
from memaudit.units import MIB

IMAGE_LIMIT = 256 * MIB
"""No kernel's own text and data are larger."""

_READ_LIMIT = 64 * MIB
_CACHED_PAGES = 8192
_SEARCH_STEP = 16 * PAGE_SIZE


class Memory:
    def __init__(self, source: Source, paging: Paging) -> None:
        self.source = source
        self.paging = paging
        self._lowest = (1 << 64) - (1 << paging.address_bits)
        self._page = lru_cache(_CACHED_PAGES)(self._read_page)

    def physical(self, address: int) -> int:
        if self._lowest <= address < 1 << 64:
            found = self.paging.translate(self.paging.kernel_root, address)
            if found is not None:
                return found
        raise UnreadableError(f"{address:#x} is not mapped")

    def extents(self, address: int, size: int) -> list[tuple[int, int]]:
        """The physical start and end of each contiguous piece."""
        if not 0 <= size <= _READ_LIMIT:
            raise UnreadableError(f"no kernel structure has {size} bytes")
        pieces: list[tuple[int, int]] = []
        end = address + size
        while address < end:
            start = self.physical(address)
            length = min(PAGE_SIZE - address % PAGE_SIZE, end - address)
            joined = pieces.pop()[0] if pieces and pieces[-1][1] == start else start
            pieces.append((joined, start + length))
            address += length
        return pieces

    def read(self, address: int, size: int) -> bytes:
        offset = address % PAGE_SIZE
        if 0 < size <= PAGE_SIZE - offset:
            if not self.source.live and (page := self._page(address - offset)):
                return page[offset : offset + size]
            return self.source.read(self.physical(address), size)
        pieces = self.extents(address, size)
        return b"".join(self.source.read(start, end - start) for start, end in pieces)

    def search(self, where: Range, wanted: bytes) -> Iterator[int]:
        """Passes over what is not mapped."""
        tail = b""
        for piece in where.pieces(_SEARCH_STEP):
            data = b""
            with suppress(UnreadableError):
                data = tail + self.read(piece.start, piece.size)
            at = -1
            while (at := stringzilla.find(data, wanted, at + 1)) >= 0:
                yield piece.start - len(tail) + at
            tail = data[1 - len(wanted) :]

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def words(self, address: int, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self.read(address, 8 * count), "<u8")

    def string(self, address: int, limit: int = 64) -> bytes:
        """Up to a NUL, which may be the last byte that is mapped."""
        text = self.read(address, min(limit, PAGE_SIZE - address % PAGE_SIZE))
        if b"\0" not in text:
            text += self.read(address + len(text), limit - len(text))
        return text.partition(b"\0")[0]

    def name(self, address: int, limit: int = 64) -> str:
        return decode_name(self.string(address, limit))

    def _read_page(self, address: int) -> bytes | None:
        """None if the image lacks any of it, as AVML's up to 0.20 do each range's last byte."""
        try:
            return self.source.read(self.physical(address), PAGE_SIZE)
        except UnreadableError:
            return None
