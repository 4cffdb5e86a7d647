"""Which free pages a wipe has yet to overwrite, by /proc/kpageflags."""

import numpy as np

from memaudit.linux.page_flags import (
    ANON,
    BUDDY,
    COMPOUND_HEAD,
    COMPOUND_TAIL,
    LRU,
    PGTABLE,
    SLAB,
    flags_of,
)
from memaudit.linux.zones import read_zones
from memaudit.ranges import PAGE_SIZE, Range

_IN_USE = LRU | SLAB | ANON | COMPOUND_HEAD | COMPOUND_TAIL | PGTABLE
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
        for zone, all_states in self._zones:
            counts = for_devices if zone.is_for_devices else for_programs
            for first in range(0, len(all_states), _FRAMES_PER_READ):
                states = all_states[first : first + _FRAMES_PER_READ]
                start = zone.frames[first] * PAGE_SIZE
                flags = np.frombuffer(flags_of(Range(start, start + len(states) * PAGE_SIZE)), "u8")
                states[states == _FREE] = _UNMARKED
                states[(flags & BUDDY != 0) & (states != _REACHED)] = _FREE
                states[flags & _IN_USE != 0] = _REACHED
                counts += np.bincount(states, minlength=len(counts))
        free, unmarked = for_programs[[_FREE, _UNMARKED]].tolist()
        self.size = PAGE_SIZE * (free + (unmarked if unmarked > _UNMARKED_IN_USE else 0))
        self.kept_for_devices = PAGE_SIZE * int(for_devices[_FREE] + for_devices[_UNMARKED])
