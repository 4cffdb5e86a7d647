"""Which free pages a wipe has yet to overwrite, by /proc/kpageflags."""

from pathlib import Path

import numpy as np

from memaudit.ranges import PAGE_SIZE
from memaudit.remedies.zones import read_zones

# From linux/kernel-page-flags.h. In use: on an LRU list, slab, anonymous, compound, page table.
_BUDDY = np.uint64(1 << 10)
_IN_USE = np.uint64(sum(1 << bit for bit in (5, 7, 12, 15, 16, 26)))
_FRAMES_PER_READ = 1 << 13
_UNSEEN, _FREE, _UNMARKED, _REACHED = range(4)
# Such as the stacks of our own children.
_UNMARKED_IN_USE = 32


class Unreached:
    """The pages that were free at some look, and in use at none.

    To have left the free lists is not enough: a CPU takes up to 8 MiB at once for lists of its own,
    where a page keeps its contents and has no mark.
    """

    def __init__(self) -> None:
        self._zones = [(zone, np.zeros(len(zone.frames), np.uint8)) for zone in read_zones()]
        self.size = 0
        """Of what programs can get."""
        self.kept_for_devices = 0
        self.look()

    def look(self) -> None:
        """Call it while memory is full."""
        for_programs, for_devices = np.zeros((2, _REACHED + 1), np.intp)
        with Path("/proc/kpageflags").open("rb", 0) as file:
            for zone, all_states in self._zones:
                counts = for_devices if zone.is_for_devices else for_programs
                for first in range(0, len(all_states), _FRAMES_PER_READ):
                    states = all_states[first : first + _FRAMES_PER_READ]
                    file.seek(8 * zone.frames[first])
                    flags = np.frombuffer(file.read(8 * len(states)), np.uint64)
                    states[states == _FREE] = _UNMARKED
                    states[(flags & _BUDDY != 0) & (states != _REACHED)] = _FREE
                    states[flags & _IN_USE != 0] = _REACHED
                    counts += np.bincount(states, minlength=len(counts))
        free, unmarked = for_programs[[_FREE, _UNMARKED]].tolist()
        self.size = PAGE_SIZE * (free + (unmarked if unmarked > _UNMARKED_IN_USE else 0))
        self.kept_for_devices = PAGE_SIZE * int(for_devices[_FREE] + for_devices[_UNMARKED])
