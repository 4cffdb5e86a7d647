"""Blocks from malloc that are freed unwiped, in a process that lives on."""

import ctypes

from memaudit import stamp
from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.linux.c import libc, memory_at
from memaudit.linux.memory import require_memory
from memaudit.units import KIB, MIB

DEFAULT_SIZE = 4 * MIB
# Larger blocks would be mapped one by one, and unmapped by free.
_BLOCK_SIZE = 64 * KIB
# A free block starts with the allocator's links.
_LINKS_SIZE = 32


def prepare(job: Job) -> None:
    require_memory(job.size)


def seed(job: Job, _: None) -> str | None:
    offsets = range(0, job.size, _BLOCK_SIZE)
    # The highest block stays in use, as something does in any real heap, so that none is trimmed.
    *blocks, _in_use = sorted(_allocate() for _ in range(len(offsets) + 1))
    intact = True
    for block, offset in zip(blocks, offsets, strict=True):
        start = block + _LINKS_SIZE + -block % stamp.SIZE
        memory = memory_at(start, min(_BLOCK_SIZE, job.size - offset))
        intact &= job.place(memory, offset // stamp.SIZE)
    for block in blocks:
        libc.free(ctypes.c_void_p(block))
    return "read back from the heap, then freed" if intact else None


def _allocate() -> int:
    malloc = libc["malloc"]
    malloc.restype = ctypes.c_void_p
    if address := malloc(ctypes.c_size_t(_LINKS_SIZE + stamp.SIZE + _BLOCK_SIZE)):
        return int(address)
    raise UnavailableError("malloc failed: choose a smaller size")
