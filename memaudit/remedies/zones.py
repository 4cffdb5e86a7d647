"""The page allocator's zones: how much they can give, and which of their pages are free."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap64

from memaudit.ranges import PAGE_SIZE

_BUDDY_FLAG = np.uint64(1 << 10)
_FRAMES_PER_READ = 1 << 13
_PAGE_BLOCK = 512
# For what is allocated while memory is full, and for counters that lag.
_SLACK = 256
_ZONE = re.compile(
    r"pages free +(\d+).*?high +(\d+).*?spanned +(\d+).*?managed +(\d+).*?protection: \(([^)]*)\)"
    r".*?start_pfn: +(\d+)",
    re.DOTALL,
)


class Zone(NamedTuple):
    """All in pages."""

    frames: range
    free: int
    reserve: int
    """With fewer free, the kernel soon evicts caches and swaps programs out."""
    is_for_devices: bool
    """The kernel keeps most of it from programs, as it does the lowest on a large machine."""
    on_one_cpu: int
    """The most that any CPU has taken for its own free lists. `free` leaves those out."""


def parse_zones(zoneinfo: str, boost_factor: int) -> list[Zone]:
    """Mixing the free lists, as a fill does, makes the kernel boost its marks by `boost_factor`."""
    zones = []
    for match in filter(None, map(_ZONE.search, zoneinfo.split("Node "))):
        free, high, spanned, managed, start = map(int, match.group(1, 2, 3, 4, 6))
        protection = max(map(int, match[5].split(",")))
        boosted = re.search(r"boost +(\d+)", match[0])
        high -= int(boosted[1]) if boosted else 0
        boost = max(high * boost_factor // 10_000, _PAGE_BLOCK) if boost_factor else 0
        reserve = high + boost + protection + _SLACK
        is_for_devices = bool(protection) and 2 * reserve > managed
        on_one_cpu = max(map(int, re.findall(r"count: +(\d+)", match[0])), default=0)
        zones.append(Zone(range(start, start + spanned), free, reserve, is_for_devices, on_one_cpu))
    return zones


def read_zones() -> list[Zone]:
    boost_factor = int(Path("/proc/sys/vm/watermark_boost_factor").read_text())
    return parse_zones(Path("/proc/zoneinfo").read_text(), boost_factor)


def room() -> int:
    """The bytes that can be taken without putting any pressure on other programs."""
    return PAGE_SIZE * sum(max(zone.free - zone.reserve, 0) for zone in read_zones())


class Unreached:
    """The pages that were free at every look. Any other has had a new owner since."""

    def __init__(self) -> None:
        self._zones = read_zones()
        self._frames: BitMap64 | None = None

    @property
    def size(self) -> int:
        """Of what programs can get."""
        return len(self._frames or ()) * PAGE_SIZE - self.kept_for_devices

    @property
    def kept_for_devices(self) -> int:
        frames = self._frames or BitMap64()
        kept = (zone.frames for zone in self._zones if zone.is_for_devices)
        return PAGE_SIZE * sum(frames.range_cardinality(each.start, each.stop) for each in kept)

    def look(self) -> None:
        """Call it while memory is full, when few pages are free."""
        free = BitMap64()
        with Path("/proc/kpageflags").open("rb", 0) as file:
            for span in (zone.frames for zone in self._zones):
                for start in span[::_FRAMES_PER_READ]:
                    file.seek(8 * start)
                    words = file.read(8 * min(_FRAMES_PER_READ, span.stop - start))
                    is_free = np.frombuffer(words, np.uint64) & _BUDDY_FLAG
                    free.update((np.flatnonzero(is_free) + start).tolist())
        self._frames = free if self._frames is None else free & self._frames
