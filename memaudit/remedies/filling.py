"""Overwrite free RAM by taking it, without ever running the machine out of memory.

The kernel keeps a reserve of free pages, so no single fill reaches them all. But it has separate
free lists for movable and unmovable memory, and empties the list that is asked for before it
borrows from the other. A fill with page tables, which are unmovable, leaves only movable pages in
the reserve; a fill with anonymous memory then takes exactly those first. A third, small list
feeds the kernel's caches, and what stays on it is taken with directory entries.
"""

import itertools
import mmap
import os
import resource
import select
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from memaudit.linux.this_process import (
    die_first_if_memory_runs_out,
    end_with_parent,
    fork,
    huge_pages,
    set_name,
    uninterrupted,
)
from memaudit.linux.zones import Zone, read_zones, room
from memaudit.progress import Progress
from memaudit.ranges import PAGE_SIZE
from memaudit.remedies.packets import BLOCK_SIZES, flush_own_lists, take_own_blocks
from memaudit.remedies.shares import Share, shares
from memaudit.remedies.unreached import Unreached
from memaudit.units import KIB, MIB

_LEAST_PASSES, _MOST_PASSES = 2, 14
_FRUITLESS_PASSES = 4
_SMALLEST_STEP, _LARGEST_STEP = 128 * KIB, 256 * MIB
_HUGE_PAGE = 2 * MIB
# The most that a CPU takes at once for one of its own lists.
_LARGEST_BATCH = 8 * MIB
_DENTRY_SIZE, _MOST_DENTRIES = 192, 200_000
# With its file, a dentry takes about this many times its own size.
_DENTRY_OVERHEAD = 3
_TICK_SECONDS = 0.1

Release = Callable[[], None]
Take = Callable[[int], Iterator[Release]]
"""Takes and overwrites that many bytes."""


def overwrite_free_memory(progress: Progress) -> Unreached:
    unreached, size = Unreached(), room()
    left: list[int] = []

    def report() -> None:
        progress(len(left) * size + max(size - room(), 0), max(len(left) + 1, _LEAST_PASSES) * size)

    # A block that a pass only began to use has joined that pass's list: hence each way twice.
    ways = itertools.cycle(
        (_take_in_page_tables, _take_anonymous, _take_anonymous, _take_in_page_tables)
    )
    for _ in range(_MOST_PASSES):
        is_stalled = left.count(unreached.size) == _FRUITLESS_PASSES - 1
        take = _take_the_last_in_dentries if is_stalled else next(ways)
        remainder = unreached.size if len(left) >= _LEAST_PASSES else 0
        # On the third list, a CPU's own pages come before the rest.
        remainder += _LARGEST_BATCH if remainder or not left else 0
        with _memory_filled(take, remainder, report):
            unreached.look()
        left.append(unreached.size)
        is_done = len(left) >= _LEAST_PASSES and not unreached.size
        if is_done or left.count(unreached.size) > _FRUITLESS_PASSES:
            break
        if left.count(unreached.size) > 1:
            _compact()
    return unreached


def _compact() -> None:
    """Moving pages about takes free ones from any list, and so ends a stalemate."""
    with suppress(OSError):
        Path("/proc/sys/vm/compact_memory").write_text("1")


@contextmanager
def _memory_filled(take: Take, remainder: int, tick: Callable[[], None]) -> Iterator[None]:
    # Each CPU has free pages of its own, which only a process on it can get.
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    cpus = os.sched_getaffinity(0)
    with ExitStack() as fillers:
        all_done, busy = os.pipe()
        fillers.callback(os.close, all_done)
        for cpu, share in zip(cpus, shares(len(cpus)), strict=True):
            with uninterrupted():
                pid = fork(partial(_fill, take, remainder, cpu, share, busy))
            fillers.callback(os.waitpid, pid, 0)
            fillers.callback(os.kill, pid, signal.SIGTERM)
        os.close(busy)
        while not select.select([all_done], [], [], _TICK_SECONDS)[0]:
            tick()
        yield


def _fill(take: Take, remainder: int, cpu: int, share: Share, busy: int) -> bool:
    end_with_parent(signal.SIGKILL)
    # Another program may want memory meanwhile.
    die_first_if_memory_runs_out()
    set_name("memaudit-fill")
    os.sched_setaffinity(0, [cpu])
    with suppress(ValueError):
        most_files = int(Path("/proc/sys/fs/nr_open").read_text())
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Huge pages would pass over the small free blocks.
    with huge_pages(allowed=False):
        taken = list(_take_share(take, remainder, share))
        os.close(busy)
        signal.sigwait([signal.SIGTERM])
    # What is freed last is reused first: here, the block that this pass did not quite use up.
    for release in taken:
        release()
    return True


def _take_share(take: Take, remainder: int, share: Share) -> Iterator[Release]:
    zones, dentries = _usable_zones(), remainder * _DENTRY_OVERHEAD
    flush = PAGE_SIZE * max(zone.most_on_one_cpu for zone in zones) + _LARGEST_BATCH
    for_lower_zone = [2 * max(flush, dentries) * len(share.claims)] if len(zones) > 1 else []
    # Each zone has its own lists, and a lower one is used only once those above it are full.
    for spared in (*for_lower_zone, 0):
        flush_own_lists(share.claim(flush))
        # What is still on them may be on any one. It counts as reached only while it is held.
        own = PAGE_SIZE * max(zone.on_one_cpu for zone in _usable_zones())
        yield from take_own_blocks(share.claim(len(BLOCK_SIZES) * own))
        with suppress(OSError):
            yield from _take_huge(share.claim(own))
        with suppress(OSError):
            yield from _take_in_dentries(share.claim(dentries) // _DENTRY_OVERHEAD)
        with suppress(OSError, MemoryError):
            for size in _steps(share, spared):
                yield from take(size)
    share.claim(0)


def _usable_zones() -> list[Zone]:
    return [zone for zone in read_zones() if not zone.is_for_devices]


def _steps(share: Share, spared: int) -> Iterator[int]:
    while (
        size := share.claim(_LARGEST_STEP, spared)
    ) >= _SMALLEST_STEP and not signal.sigpending():
        yield size


def _take_anonymous(size: int) -> Iterator[Release]:
    """The kernel zeroes each page that it maps."""
    yield mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close


def _take_huge(size: int) -> Iterator[Release]:
    """Each CPU keeps freed huge pages on a list that no small allocation touches."""
    if size >= _HUGE_PAGE:
        with huge_pages(allowed=True):
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[::PAGE_SIZE] = bytes(len(range(0, size, PAGE_SIZE)))
        yield memory.close


def _take_in_page_tables(size: int) -> Iterator[Release]:
    """Reading one byte in every 2 MiB takes a zeroed table each time, and no other page."""
    span = size // PAGE_SIZE * _HUGE_PAGE
    memory = mmap.mmap(-1, span, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    memory[::_HUGE_PAGE]
    yield memory.close


def _take_in_dentries(size: int) -> Iterator[Release]:
    """Each descriptor has one."""
    for _ in range(min(size // _DENTRY_SIZE, _MOST_DENTRIES)):
        yield partial(os.close, os.eventfd(0))


def _take_the_last_in_dentries(size: int) -> Iterator[Release]:
    """A small zone is used only at the very end, and has a third list too."""
    if size > _LARGEST_BATCH:
        return _take_anonymous(size)
    return _take_in_dentries(size // _DENTRY_OVERHEAD)
