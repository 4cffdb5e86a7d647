"""Pages that are forced out to swap, and released there."""

import errno
import mmap
import time
from pathlib import Path

import numpy as np

from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.linux.c import address_of
from memaudit.linux.memory import anonymous_memory, meminfo, require_memory
from memaudit.linux.pagemap import SWAPPED, read_words
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.units import MIB, format_size

DEFAULT_SIZE = 16 * MIB
_MADV_PAGEOUT = 21
# The kernel passes over pages that are busy, or not yet on its lists.
_ATTEMPTS = 20


def prepare(job: Job) -> None:
    if not meminfo()["SwapTotal"]:
        raise UnavailableError("no swap is active: turn some on with swapon")
    if job.size > (free := meminfo()["SwapFree"]):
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
    pages = Range(start := address_of(memory), start + len(memory)).outer_pages()
    with Path("/proc/self/pagemap").open("rb", 0) as pagemap:
        words = np.frombuffer(read_words(pagemap.fileno(), pages), np.uint64)
    return len(words) * PAGE_SIZE == pages.size and bool(np.all(words & SWAPPED))
