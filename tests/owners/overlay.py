"""An image with some bytes changed, in memory only."""

from bisect import bisect_left

from memaudit.images.source import SeekableSource
from memaudit.kernel.notes import find_note_pages
from memaudit.ranges import PAGE_SIZE
from memaudit.units import MIB


class Overlay(SeekableSource):
    def __init__(self, below, changes=None):
        super().__init__(below.origin, below.scope)
        self.below = below
        self.ranges = below.ranges
        # As on a live machine, structures are then read field by field, which `reads` records.
        self.live = True
        self.reads = set()
        self._changes = sorted((changes or {}).items())
        self._longest = max((len(data) for _, data in self._changes), default=0)

    def read_into(self, address, buffer):
        self.below.read_into(address, buffer)
        end = address + len(buffer)
        if len(buffer) <= PAGE_SIZE:
            self.reads.add((address, len(buffer)))
        first = bisect_left(self._changes, (address - self._longest,))
        for start, data in self._changes[first : bisect_left(self._changes, (end,))]:
            low, high = max(start, address), min(start + len(data), end)
            if low < high:
                buffer[low - address : high - address] = data[low - start : high - start]


def note_pages(source):
    buffer = memoryview(bytearray(4 * MIB))
    return [
        page
        for piece in source.read_pass(buffer)
        for page in find_note_pages(buffer[: piece.size], piece.start)
    ]
