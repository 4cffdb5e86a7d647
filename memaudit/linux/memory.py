"""How much RAM there is, and taking some."""

import mmap
import re
from pathlib import Path

from memaudit.errors import UnavailableError
from memaudit.units import KIB, format_size


def meminfo() -> dict[str, int]:
    """In bytes."""
    lines = re.findall(r"^(\w+): +(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return {name: KIB * int(size) for name, size in lines}


def require_memory(size: int) -> None:
    if size > (available := meminfo()["MemAvailable"]):
        raise UnavailableError(
            f"only {format_size(available)} of RAM is available: choose a smaller size"
        )


def anonymous_memory(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_DONTDUMP)
    return memory
