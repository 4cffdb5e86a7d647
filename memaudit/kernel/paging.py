"""Page tables with 4 KiB pages, on x86-64 and arm64.

drgn's own walker stops at pages that are mapped but inaccessible (PROT_NONE, NUMA hinting),
which is where careful programs keep secrets, and it takes one address at a time.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

import drgn
import numpy as np
from numpy.typing import NDArray

from memaudit.errors import UnreadableError
from memaudit.images.source import Source
from memaudit.kernel.notes import Note
from memaudit.ranges import PAGE_SIZE

PAGE_SHIFT = 12
WORD_MASK = (1 << 64) - 1

_LEVEL_BITS = 9
_ENTRIES = 1 << _LEVEL_BITS
_CACHED_TABLES = 1024


class Paging(ABC):
    """Translates addresses. A `root` is the physical address of a top-level table."""

    name: str
    architecture: drgn.Architecture

    def __init__(self, source: Source, note: Note, address_bits: int, image_offset: int) -> None:
        self.address_bits = address_bits
        self._image_offset = image_offset
        self._source = source
        self.levels = -(-(address_bits - PAGE_SHIFT) // _LEVEL_BITS)
        self._top_shift = PAGE_SHIFT + (self.levels - 1) * _LEVEL_BITS
        self.kernel_root = self.image_to_physical(note["SYMBOL(swapper_pg_dir)"])
        self._table = lru_cache(_CACHED_TABLES)(self._read_table)
        self._region = lru_cache(_CACHED_TABLES)(self._find_region)

    def image_to_physical(self, address: int) -> int:
        """For an address in the kernel's own text or data."""
        return (address - self._image_offset) & WORD_MASK

    def translate(self, root: int, address: int) -> int | None:
        region = self._region(root, address >> PAGE_SHIFT + _LEVEL_BITS)
        if isinstance(region, memoryview):
            page = self._target(region[(address >> PAGE_SHIFT) % _ENTRIES])
            return None if page is None else page + address % PAGE_SIZE
        return None if region is None else region + address % (_ENTRIES * PAGE_SIZE)

    def translate_pages(self, root: int, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        """For sorted user addresses. What is not mapped, or cannot be read, gives -1."""
        found = np.full(len(addresses), -1)
        numbers = addresses >> PAGE_SHIFT + _LEVEL_BITS
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(addresses)]
        for start, end in pairwise(edges):
            with suppress(UnreadableError):
                region = self._region(root, int(numbers[start]))
                offsets = addresses[start:end] % (_ENTRIES * PAGE_SIZE)
                if isinstance(region, memoryview):
                    entries = np.asarray(region)[offsets >> PAGE_SHIFT].tolist()
                    found[start:end] = [self._target(entry) or -1 for entry in entries]
                elif region is not None:
                    found[start:end] = region + offsets
        return found

    def second_level_tables(self) -> list[int]:
        """Those that the kernel's top table names."""
        entries = (each for each in self._table(self.kernel_root) if not self._is_huge(each))
        return [table for table in map(self._target, entries) if table]

    def _find_region(self, root: int, number: int) -> memoryview | int | None:
        """For the `number`th 2 MiB: its last-level table, or where it lies in a huge page."""
        address = (number << PAGE_SHIFT + _LEVEL_BITS) % (1 << self.address_bits)
        table = self._table(root)
        for shift in range(self._top_shift, PAGE_SHIFT, -_LEVEL_BITS):
            entry = table[(address >> shift) % _ENTRIES]
            target = self._target(entry)
            if target is None:
                return None
            if self._is_huge(entry):
                return (target >> shift << shift) + address % (1 << shift)
            table = self._table(target)
        return table

    def _read_table(self, address: int) -> memoryview:
        return memoryview(self._source.read(address, PAGE_SIZE)).cast("Q")

    @abstractmethod
    def _target(self, entry: int) -> int | None:
        """The page or table that an entry names, or None if it is empty or swapped out."""

    @abstractmethod
    def _is_huge(self, entry: int) -> bool: ...


class _X86(Paging):
    name = "x86-64"
    architecture = drgn.Architecture.X86_64
    _IMAGE_BASE = 0xFFFFFFFF80000000
    _PRESENT, _HUGE, _PROT_NONE = 1, 1 << 7, 1 << 8

    def __init__(self, source: Source, note: Note) -> None:
        bits = 57 if note.get("NUMBER(pgtable_l5_enabled)") else 48
        super().__init__(source, note, bits, self._IMAGE_BASE - note["NUMBER(phys_base)"])
        self._frame = (1 << 52) - PAGE_SIZE & ~note.get("NUMBER(sme_mask)")

    def _target(self, entry: int) -> int | None:
        if entry & self._PRESENT:
            return entry & self._frame
        # Against L1TF, an entry that is not present holds its address inverted.
        return ~entry & self._frame if entry & self._PROT_NONE else None

    def _is_huge(self, entry: int) -> bool:
        return bool(entry & self._HUGE)


class _Arm64(Paging):
    name = "arm64"
    architecture = drgn.Architecture.AARCH64
    _VALID, _TABLE, _NO_EXECUTE = 1, 2, 1 << 53
    # The mark moved from bit 58 to bit 11 in Linux 6.10. Only a swap entry lacks _NO_EXECUTE.
    _PROT_NONE = 1 << 58 | 1 << 11
    _FRAME = (1 << 50) - PAGE_SIZE

    def __init__(self, source: Source, note: Note) -> None:
        bits = 64 - note.get("NUMBER(TCR_EL1_T1SZ)", 64 - note["NUMBER(VA_BITS)"])
        if not 39 <= bits <= 52:
            raise UnreadableError(f"{bits}-bit addresses are not supported")
        super().__init__(source, note, bits, note["NUMBER(kimage_voffset)"])

    def _target(self, entry: int) -> int | None:
        inaccessible = entry & self._PROT_NONE and entry & self._NO_EXECUTE
        return entry & self._FRAME if entry & self._VALID or inaccessible else None

    def _is_huge(self, entry: int) -> bool:
        return not entry & self._TABLE


def paging_for(source: Source, note: Note) -> Paging:
    if note["PAGESIZE"] != PAGE_SIZE:
        raise UnreadableError(f"pages of {note['PAGESIZE']} bytes are not supported")
    if "NUMBER(phys_base)" in note and "SYMBOL(init_top_pgt)" in note:
        return _X86(source, note)
    if "NUMBER(kimage_voffset)" in note:
        return _Arm64(source, note)
    raise UnreadableError("only x86-64 and arm64 kernels are supported")
