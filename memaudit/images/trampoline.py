"""The copy of its top page table that x86-64 Linux keeps in the first megabyte, to start CPUs.

It names tables at the very top of RAM, so it shows how far an image must reach even where the
kernel itself was cut off.
"""

import struct
from collections.abc import Iterator
from itertools import groupby

from memaudit.ranges import PAGE_SIZE
from memaudit.units import KIB

_HEADER = struct.Struct("<12I")
_TABLE = struct.Struct("<512Q")
_LARGEST_TRAMPOLINE = 64 * KIB
_PRESENT_AND_WRITABLE = 3
# Memory encryption takes one of the higher bits.
_ADDRESS = (1 << 43) - PAGE_SIZE
_LONGEST_FILLED_RUN = 8


def named_tables(memory: memoryview, address: int) -> Iterator[list[int]]:
    """For each trampoline in `memory`, the addresses of page tables that cannot be empty."""
    for base in range(-address % PAGE_SIZE, len(memory) - PAGE_SIZE, PAGE_SIZE):
        reach = min(base + _LARGEST_TRAMPOLINE, len(memory) - PAGE_SIZE + 1)
        # Its header gives the copy's own address, which a file that lost its addresses misses.
        for offset in {word - address for word in _HEADER.unpack_from(memory, base)}:
            if offset in range(base + PAGE_SIZE, reach, PAGE_SIZE):
                entries = _TABLE.unpack_from(memory, offset)
                if _is_top_table(entries):
                    yield list(_filled_tables(entries))


def _is_top_table(entries: tuple[int, ...]) -> bool:
    """It maps the trampoline at the bottom, the kernel at the top, and no program."""
    used = (entry for entry in entries if entry)
    well_formed = all(entry & _PRESENT_AND_WRITABLE == _PRESENT_AND_WRITABLE for entry in used)
    return bool(entries[0] and entries[-1]) and not any(entries[1:256]) and well_formed


def _filled_tables(entries: tuple[int, ...]) -> Iterator[int]:
    """The one long run of entries is vmalloc's, whose tables are made ahead of need."""
    for used, group in groupby(entries, bool):
        run = list(group)
        if used and len(run) <= _LONGEST_FILLED_RUN:
            yield from (entry & _ADDRESS for entry in run)
