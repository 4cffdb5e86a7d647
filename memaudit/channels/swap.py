"""Pages that are forced out to swap, and released there."""

import errno
import mmap
import os
import time
from pathlib import Path

import numpy as np

from memaudit.buffer import address_of
from memaudit.channels.job import Job
from memaudit.channels.system import anonymous_memory, memory_statistic, require_memory
from memaudit.errors import UnavailableError
from memaudit.units import MIB, format_size

DEFAULT_SIZE = 16 * MIB
_MADV_PAGEOUT = 21
_PAGEMAP_SWAPPED = np.uint64(1 << 62)
# The kernel passes over pages that are busy, or not yet on its lists.
_ATTEMPTS = 20


def prepare(job: Job) -> None:
    if not memory_statistic("SwapTotal"):
        raise UnavailableError("no swap is active: turn some on with swapon")
    if job.size > (free := memory_statistic("SwapFree")):
        raise UnavailableError(f"only {format_size(free)} of swap is free: choose a smaller size")
    require_memory(job.size)
    try:
        anonymous_memory(mmap.PAGESIZE).madvise(_MADV_PAGEOUT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise UnavailableError("this kernel cannot page out on request: use Linux 5.4") from None


def seed(job: Job, _: None) -> str | None:
    memory = job.until_exit.enter_context(anonymous_memory(job.size))
    intact = job.place(memoryview(memory))
    for _attempt in range(_ATTEMPTS):
        memory.madvise(_MADV_PAGEOUT)
        if _is_swapped_out(memory):
            return "every page is in swap, by the page tables" if intact else None
        time.sleep(0.1)
    return None


def _is_swapped_out(memory: mmap.mmap) -> bool:
    pages = -(-len(memory) // mmap.PAGESIZE)
    with Path("/proc/self/pagemap").open("rb") as pagemap:
        entries = os.pread(pagemap.fileno(), 8 * pages, 8 * (address_of(memory) // mmap.PAGESIZE))
    return int(np.count_nonzero(np.frombuffer(entries, np.uint64) & _PAGEMAP_SWAPPED)) == pages
