"""Control markers: stamps planted where a scan must find them, to prove that it can see."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from memaudit import stamp
from memaudit.audits.reading import Reading
from memaudit.linux.c import address_of, lock
from memaudit.ranges import PAGE_SIZE

# Several pages, since the kernel may move one past the scan.
_SIZE = 4 * PAGE_SIZE


class Control:
    def __init__(self, run: str | None = None) -> None:
        self.series = stamp.Series(run or os.urandom(4).hex(), stamp.CONTROL)

    @contextmanager
    def planted_here(self) -> Iterator[None]:
        """In plain memory, since live scans leave our locked buffers out."""
        with mmap.mmap(-1, _SIZE, flags=mmap.MAP_PRIVATE) as memory:
            lock(address_of(memory), _SIZE)
            stamp.fill(memoryview(memory), self.series)
            try:
                yield
            finally:
                memory[:] = bytes(_SIZE)

    def doubts(self, reading: Reading) -> list[str]:
        if reading.tally.serials.get(self.series.key):
            return []
        return [f"a control marker planted in {reading.source.scope} was not found"]
