"""/proc/PID/pagemap: a word for each of a process's pages."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from itertools import groupby

from memaudit.ranges import PAGE_SIZE, Range
from memaudit.units import MIB

PRESENT = 1 << 63
SWAPPED = 1 << 62
FILE_OR_SHARED = 1 << 61
EXCLUSIVE = 1 << 56
FRAME_MASK = (1 << 55) - 1

_BATCH = 64 * MIB
_TOP_BYTE_IN_USE = bytes(bool(byte << 56 & (PRESENT | SWAPPED)) for byte in range(256))

# From linux/fs.h, since Linux 6.7.
_PAGEMAP_SCAN = 0xC0606610
_PAGE_IS_PRESENT_OR_SWAPPED = 1 << 3 | 1 << 4
_SCAN_ARGUMENT = struct.Struct("12Q")
_REGIONS_PER_CALL = 512


def read_words(table: int, pages: Range) -> bytes:
    return os.pread(table, pages.size // PAGE_SIZE * 8, pages.start // PAGE_SIZE * 8)


def physical_pages(words: bytes) -> Iterator[int]:
    """The addresses that these words of a page map give for the pages that are in RAM."""
    return (
        (word & FRAME_MASK) * PAGE_SIZE for word in memoryview(words).cast("Q") if word & PRESENT
    )


def page_words(pagemap: int, area: Range) -> Iterator[tuple[Range, int]]:
    """Each page of `area` that is in RAM or in swap, with its word."""
    for run in touched_pages(pagemap, area):
        words = memoryview(read_words(pagemap, run)).cast("Q")
        yield from zip(run.pieces(PAGE_SIZE), words, strict=True)


def touched_pages(pagemap: int, area: Range) -> list[Range]:
    """The parts of a process's `area` that are in RAM or in swap. Nothing is faulted in."""
    try:
        return list(_ask_kernel(pagemap, area))
    except OSError as error:
        if error.errno not in (errno.ENOTTY, errno.EINVAL):
            raise
    return [run for batch in area.pieces(_BATCH) for run in _read_table(pagemap, batch)]


def _ask_kernel(pagemap: int, area: Range) -> Iterator[Range]:
    regions = (ctypes.c_uint64 * (3 * _REGIONS_PER_CALL))()
    start = area.start
    while start < area.end:
        argument = bytearray(
            _SCAN_ARGUMENT.pack(
                _SCAN_ARGUMENT.size, 0, start, area.end, 0, ctypes.addressof(regions),
                _REGIONS_PER_CALL, 0, 0, 0, _PAGE_IS_PRESENT_OR_SWAPPED, 0,
            )
        )  # fmt: skip
        count = fcntl.ioctl(pagemap, _PAGEMAP_SCAN, argument)
        yield from (Range(regions[3 * index], regions[3 * index + 1]) for index in range(count))
        if count < _REGIONS_PER_CALL:
            return
        start = regions[3 * count - 2]


def _read_table(pagemap: int, batch: Range) -> Iterator[Range]:
    words = read_words(pagemap, batch)
    if len(words) * PAGE_SIZE < batch.size * 8:
        raise ProcessLookupError
    in_use = words[7::8].translate(_TOP_BYTE_IN_USE)
    if 1 not in in_use:
        return
    start = batch.start
    for used, pages in groupby(in_use):
        end = start + len(list(pages)) * PAGE_SIZE
        if used:
            yield Range(start, end)
        start = end
