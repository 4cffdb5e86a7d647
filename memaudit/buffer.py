"""The one buffer that stamps, secrets and captured memory pass through."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self
from weakref import WeakSet

from memaudit.linux.c import address_of, libc, lock, memory_at
from memaudit.ranges import Range

_buffers: WeakSet["_OwnMemory"] = WeakSet()


def locked_ranges() -> list[Range]:
    """The virtual addresses of every buffer in this process. Live scans leave them out."""
    return [each.pages for each in _buffers]


class _OwnMemory:
    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.pages = Range(address, address + size).outer_pages()
        lock(address, size)
        _buffers.add(self)

    def __enter__(self) -> Self:
        return self


class LockedBuffer(_OwnMemory):
    """Page-aligned memory that is resident, kept out of swap and core dumps, and wiped on exit."""

    def __init__(self, size: int) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
        self.file = mmap.mmap(-1, max(size, 1), flags=flags)
        """The same memory, with `write` and `seek`."""
        self.file.madvise(mmap.MADV_DONTDUMP)
        self.view = memoryview(self.file)[:size]
        super().__init__(address_of(self.file), size)

    def wipe(self) -> None:
        ctypes.memset(self.address, 0, len(self.file))

    def __exit__(self, *_: object) -> None:
        self.wipe()


class LockedBytes(_OwnMemory):
    """For a library that takes nothing but `bytes`: one such object, which we write into."""

    def __init__(self, size: int) -> None:
        self._bytes = bytes(size)
        address = ctypes.cast(self._bytes, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        self._view = memory_at(address, size)
        super().__init__(address, size)

    @contextmanager
    def holding(self, data: memoryview) -> Iterator[bytes]:
        """`data`, followed by zeros."""
        self._view[: len(data)] = data
        try:
            yield self._bytes
        finally:
            ctypes.memset(self.address, 0, len(data))


class OwnFile(_OwnMemory):
    """The page cache of a file that we were told to read, such as the list of secrets.

    That copy is no finding, for as long as this object lives.
    """

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
        address = address_of(self._memory)
        # Locking a private mapping that can be written would copy it.
        libc.mprotect(ctypes.c_void_p(address), len(self._memory), mmap.PROT_READ)
        super().__init__(address, len(self._memory))

    def __exit__(self, *_: object) -> None:
        _buffers.discard(self)
        self._memory.close()
