"""Fill anonymous memory and free it unwiped, as any program does when it exits."""

import mmap
import re
from pathlib import Path

from memaudit import stamp
from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.units import KIB, MIB, format_size

DEFAULT_SIZE = 64 * MIB


def seed(job: Job) -> str | None:
    available = KIB * int(re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[0])
    if job.size > available:
        raise UnavailableError(
            f"only {format_size(available)} of RAM is available: choose a smaller size"
        )
    memory = job.until_exit.enter_context(mmap.mmap(-1, job.size, flags=mmap.MAP_PRIVATE))
    memory.madvise(mmap.MADV_DONTDUMP)
    stamp.fill(memoryview(memory), job.series)
    return "read back from memory" if stamp.is_filled(memoryview(memory), job.series) else None
