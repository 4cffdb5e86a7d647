"""What a channel is asked to do, and how stamps are moved with no copy left behind."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from memaudit import stamp
from memaudit.buffer import LockedBuffer
from memaudit.files import write_all
from memaudit.units import KIB

_STAGING_SIZE = 256 * KIB

Reader = Callable[[memoryview], int]
"""Reads into the start of a buffer and returns how much it read, which is 0 at the end."""


@dataclass(frozen=True)
class Job:
    series: stamp.Series
    stamps: int
    folder: Path | None = None
    until_exit: ExitStack = field(default_factory=ExitStack)
    """What an application releases when it exits. A crash leaves that to the kernel."""
    before_end: ExitStack = field(default_factory=ExitStack)
    """What must be undone even if the application is to crash."""

    @property
    def size(self) -> int:
        return self.stamps * stamp.SIZE

    def blocks(self, size: int = _STAGING_SIZE) -> Iterator[tuple[memoryview, int]]:
        """One staging buffer, cut to each block in turn, and that block's first serial."""
        staging = self.before_end.enter_context(LockedBuffer(min(size, self.size)))
        for offset in range(0, self.size, size):
            yield staging.view[: self.size - offset], offset // stamp.SIZE
        staging.wipe()

    def filled_blocks(self, size: int = _STAGING_SIZE) -> Iterator[memoryview]:
        for block, first_serial in self.blocks(size):
            stamp.fill(block, self.series, first_serial)
            yield block

    def place(self, memory: memoryview, first_serial: int = 0) -> bool:
        """Write stamps straight into `memory`, and say whether they read back."""
        stamp.fill(memory, self.series, first_serial)
        return stamp.is_filled(memory, self.series, first_serial)

    def send(self, descriptor: int) -> None:
        for block in self.filled_blocks():
            write_all(descriptor, block)

    def receive(self, read: Reader) -> bool:
        """Whether every stamp arrived, whole and in order."""
        intact = True
        for block, first_serial in self.blocks():
            rest = block
            while rest and (count := read(rest)):
                rest = rest[count:]
            intact &= not rest and stamp.is_filled(block, self.series, first_serial)
        return intact


def reader(descriptor: int) -> Reader:
    return lambda buffer: os.readv(descriptor, [buffer])
