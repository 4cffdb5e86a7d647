"""One traced process, and which of its memory each system call discards."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from memaudit.capture.process import ProcessFiles
from memaudit.errors import MemauditError
from memaudit.linux.mappings import Mapping
from memaudit.linux.processes import name_of
from memaudit.ranges import Range

_MADV_DONTNEED_LOCKED, _MAP_FIXED, _MREMAP_FIXED = 24, 0x10, 2
_DISCARDING = (mmap.MADV_DONTNEED, mmap.MADV_FREE, mmap.MADV_REMOVE, _MADV_DONTNEED_LOCKED)
_PATH_LIMIT = 4096


@dataclass
class Process:
    pid: int
    name: str = ""
    files: ProcessFiles | None = None
    """Opened at once: a program that guards its secrets soon forbids that."""
    stack_pointers: dict[int, int] = field(default_factory=dict)
    """By thread, as of its last stop."""
    memory: Literal["own", "forked", "borrowed"] = "own"
    """A forked child shares each page until one side writes to it. vfork lends them all."""
    inspected: bool = False
    executing: int = 0
    """The thread that is in an `execve` for which it was inspected."""
    lending: set[int] = field(default_factory=set)
    """The threads that are in a vfork."""
    heap_end: int = 0

    @property
    def label(self) -> str:
        return f"{self.name} (pid {self.pid})"

    def open(self) -> None:
        self.close()
        self.name = name_of(self.pid)
        with suppress(MemauditError):
            self.files = ProcessFiles(self.pid, "r+b")

    def close(self) -> None:
        if self.files:
            self.files.close()
        self.files = None

    def read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            return os.pread(self.files.memory, size, address) if self.files else b""
        return b""

    def can_run(self, path_address: int) -> bool:
        path = os.fsdecode(self.read(path_address, _PATH_LIMIT).partition(b"\0")[0])
        # Its root need not be ours, and a guarded process hides it.
        starts = (f"/proc/{self.pid}/root", "") if path[:1] == "/" else (f"/proc/{self.pid}/cwd/",)
        return any(os.access(start + path, os.X_OK) for start in starts)

    def about_to_release(self, call: str, arguments: list[int]) -> Iterator[Range]:
        """The memory whose contents this call discards."""
        address, size, third, flags, target = arguments[:5]
        discards = {"munmap": True, "madvise": third in _DISCARDING, "mmap": flags & _MAP_FIXED}
        if discards.get(call):
            yield Range(address, address + size)
        elif call == "brk" and address:
            heap = (each.end for each in self._mappings() if each.path == "[heap]")
            end, self.heap_end = self.heap_end or max(heap, default=0), address
            if address < end:
                yield Range(address, end)
        elif call == "mremap":
            if third < size:
                yield Range(address + third, address + size)
            if flags & _MREMAP_FIXED:
                yield Range(target, target + third)
        elif call == "shmdt":
            # `mprotect` may have split the segment into several mappings.
            parts = (each for each in self._mappings() if each.start - each.offset == address)
            yield from (each for each in parts if each.is_shared_memory)

    def _mappings(self) -> Iterator[Mapping]:
        with suppress(OSError):
            yield from self.files.mappings() if self.files else ()
