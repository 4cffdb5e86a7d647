"""The pools of hugetlb pages, which keep a freed page as it is even under `init_on_free=1`."""

import mmap
from contextlib import suppress
from pathlib import Path

from memaudit.units import KIB

_MAP_HUGETLB, _MAP_HUGE_SHIFT = 0x40000, 26


def overwrite_huge_pools() -> int:
    """Returns the bytes that stayed: those promised to a program, or kept from this one."""
    left = 0
    for pool in Path("/sys/kernel/mm/hugepages").glob("hugepages-*kB"):
        page = KIB * int(pool.name.removeprefix("hugepages-").removesuffix("kB"))
        free = _count(pool, "free")
        if (available := free - _count(pool, "resv")) > 0:
            kind = _MAP_HUGETLB | page.bit_length() - 1 << _MAP_HUGE_SHIFT
            flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE | kind
            # The kernel zeroes each page that it maps.
            with suppress(OSError), mmap.mmap(-1, available * page, flags=flags):
                free = _count(pool, "free")
        left += free * page
    return left


def _count(pool: Path, state: str) -> int:
    return int((pool / f"{state}_hugepages").read_text())
