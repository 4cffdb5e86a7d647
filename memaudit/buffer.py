"""The one buffer that stamps, secrets and captured memory pass through."""

import ctypes
import mmap
from typing import Self
from weakref import WeakSet

from memaudit.ranges import Range

libc = ctypes.CDLL(None, use_errno=True)

_buffers: WeakSet["LockedBuffer"] = WeakSet()


def locked_ranges() -> list[Range]:
    """The virtual addresses of every buffer in this process. Live scans leave them out."""
    return [Range(each.address, each.address + len(each.view)) for each in _buffers]


class LockedBuffer:
    """Page-aligned memory that is resident, kept out of swap and core dumps, and wiped on exit.

    Locking is refused past RLIMIT_MEMLOCK; `locked` tells.
    """

    def __init__(self, size: int) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
        self._memory = mmap.mmap(-1, max(size, 1), flags=flags)
        self._memory.madvise(mmap.MADV_DONTDUMP)
        self.view = memoryview(self._memory)[:size]
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.locked = libc.mlock(ctypes.c_void_p(self.address), ctypes.c_size_t(size)) == 0
        _buffers.add(self)

    def wipe(self) -> None:
        ctypes.memset(self.address, 0, len(self._memory))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.wipe()
