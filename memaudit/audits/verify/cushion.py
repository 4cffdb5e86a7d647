"""Keep our own next allocations off the pages that the audited program has just freed."""

import mmap
from contextlib import suppress

from memaudit.ranges import PAGE_SIZE
from memaudit.units import MIB

_SIZE = 4 * MIB


def cushion() -> mmap.mmap:
    """Close it as the program ends: the kernel hands out the pages that were freed last."""
    memory = mmap.mmap(-1, _SIZE, flags=mmap.MAP_PRIVATE)
    # Single pages, that no child shares, are what go back on top of the free list.
    memory.madvise(mmap.MADV_DONTFORK)
    with suppress(OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    memory[::PAGE_SIZE] = bytes(_SIZE // PAGE_SIZE)
    return memory
