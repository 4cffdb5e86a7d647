"""What a channel is asked to do, and how stamps cross a descriptor with no copy left behind."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from memaudit import stamp
from memaudit.buffer import LockedBuffer
from memaudit.files import write_all
from memaudit.units import KIB

_STAGING_SIZE = 256 * KIB


@dataclass(frozen=True)
class Job:
    series: stamp.Series
    stamps: int
    until_exit: ExitStack
    """Released after the last channel, so that one channel does not reuse what another freed."""

    @property
    def size(self) -> int:
        return self.stamps * stamp.SIZE

    def _blocks(self) -> Iterator[tuple[memoryview, int]]:
        with LockedBuffer(min(_STAGING_SIZE, self.size)) as staging:
            for offset in range(0, self.size, _STAGING_SIZE):
                yield staging.view[: self.size - offset], offset // stamp.SIZE

    def send(self, descriptor: int) -> None:
        for block, first_serial in self._blocks():
            stamp.fill(block, self.series, first_serial)
            write_all(descriptor, block)

    def receive(self, descriptor: int) -> bool:
        """Whether every stamp arrived, whole and in order."""
        intact = True
        for block, first_serial in self._blocks():
            rest = block
            while rest and (count := os.readv(descriptor, [rest])):
                rest = rest[count:]
            intact &= not rest and stamp.is_filled(block, self.series, first_serial)
        return intact
