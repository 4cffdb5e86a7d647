"""The main stack, below the stack pointer: where the locals of a deep call lie once it returns."""

import re
import resource
from pathlib import Path

from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.linux.c import memory_at
from memaudit.linux.memory import require_memory
from memaudit.units import KIB, MIB, format_size

DEFAULT_SIZE = 1 * MIB
# The kernel leaves at least 128 MiB between the stack and other mappings.
_DEEPEST = 120 * MIB
_ROOM_FOR_OWN_CALLS = 256 * KIB


def prepare(job: Job) -> int:
    """The address at which the stamps end."""
    require_memory(job.size)
    maps = Path("/proc/self/maps").read_bytes()
    low, high = (int(each, 16) for each in re.findall(rb"(\w+)-(\w+) .* \[stack\]\n", maps)[0])
    _, hard_limit = resource.getrlimit(resource.RLIMIT_STACK)
    depth = _DEEPEST if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _DEEPEST)
    end = low - _ROOM_FOR_OWN_CALLS
    if job.size > (room := max(depth - (high - end), 0)):
        raise UnavailableError(f"the stack has room for {format_size(room)}: choose a smaller size")
    resource.setrlimit(resource.RLIMIT_STACK, (depth, hard_limit))
    return end


def seed(job: Job, end: int) -> str | None:
    return "read back from the stack" if job.place(memory_at(end - job.size, job.size)) else None
