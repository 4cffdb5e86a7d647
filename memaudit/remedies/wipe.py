"""Erase all that no living owner holds."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.memory import meminfo
from memaudit.linux.memory_limit import under_limits
from memaudit.progress import Bar
from memaudit.remedies.huge_pools import overwrite_huge_pools
from memaudit.text import counted
from memaudit.units import format_size

# The kernel keeps a few free pages for interrupts, and gives them to no program.
_UNREACHED_SHARE_ALLOWED = 0.0001


class Wiped(NamedTuple):
    doubts: list[str]
    """That it did the whole job."""
    notes: list[str]


def drop_caches() -> None:
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3")
    # Empty slabs then go back to the free pages.
    for cache in Path("/sys/kernel/slab").glob("*"):
        with suppress(OSError):
            if not cache.is_symlink():
                (cache / "shrink").write_text("1")


def wipe_huge_pools() -> list[str]:
    """The doubt, if some stayed."""
    left = overwrite_huge_pools()
    return [f"{format_size(left)} of free huge pages could not be overwritten"] if left else []


def wipe(bar: Bar, *, swap: bool = False) -> Wiped:
    # Imported here for the sake of private sessions, which mostly need no NumPy.
    from memaudit.remedies.filling import overwrite_free_memory
    from memaudit.remedies.packets import overwrite_slab_holes
    from memaudit.remedies.swap_wiping import overwrite_swap

    drop_caches()
    overwrite_slab_holes()
    if swap:
        with bar("Wiping swap") as progress:
            overwrite_swap(progress)
    swapped_before = _pages_swapped_out()
    with bar("Wiping RAM") as progress:
        unreached = overwrite_free_memory(progress)
    doubts, notes = [], []
    if unreached.size > meminfo()["MemTotal"] * _UNREACHED_SHARE_ALLOWED:
        why = "" if under_limits() is None else ": run it outside this cgroup's memory limit"
        doubts.append(f"{format_size(unreached.size)} of free memory could not be overwritten{why}")
    doubts += wipe_huge_pools()
    if swapped := _pages_swapped_out() - swapped_before:
        doubts.append(f"{counted(swapped, 'page')} went to swap during the wipe")
    if kept := unreached.kept_for_devices:
        notes.append(f"{format_size(kept)} that the kernel keeps for devices was not overwritten")
    return Wiped(doubts, notes)


def _pages_swapped_out() -> int:
    counters = dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))
    return int(counters.get("pswpout", 0))
