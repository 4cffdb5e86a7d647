"""The page allocator's zones: how much each can give."""

import re
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.memory_limit import under_limits
from memaudit.ranges import PAGE_SIZE
from memaudit.units import MIB

_PAGE_BLOCK = 512
# For what is allocated while memory is full, and for counters that lag.
_SLACK = 256
_SLACK_UNDER_A_LIMIT = 16 * MIB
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
    most_on_one_cpu: int
    """With more on its lists, a CPU gives pages back."""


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
        own, limit = (
            max(map(int, re.findall(rf"{name}: +(\d+)", match[0])), default=0)
            for name in ("count", "high")
        )
        zones.append(Zone(range(start, start + spanned), free, reserve, is_for_devices, own, limit))
    return zones


def read_zones() -> list[Zone]:
    boost_factor = int(Path("/proc/sys/vm/watermark_boost_factor").read_text())
    return parse_zones(Path("/proc/zoneinfo").read_text(), boost_factor)


def room() -> int:
    """The bytes that can be taken without putting any pressure on other programs."""
    free = PAGE_SIZE * sum(max(zone.free - zone.reserve, 0) for zone in read_zones())
    allowed = under_limits()
    # A limit has no reserve behind it, so there must be room to misjudge what a step costs.
    return free if allowed is None else min(free, max(allowed - _SLACK_UNDER_A_LIMIT, 0) // 2)
