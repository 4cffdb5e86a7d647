"""The swap areas that are switched on."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.memory import meminfo
from memaudit.linux.mounts import unescaped
from memaudit.units import KIB


class Area(NamedTuple):
    path: Path
    size: int
    used: int
    priority: int


def swap_areas() -> list[Area]:
    try:
        lines = Path("/proc/swaps").read_bytes().splitlines()[1:]
    except FileNotFoundError:
        return []
    return [
        Area(Path(unescaped(name)), KIB * int(size), KIB * int(used), int(priority))
        for name, *_, size, used, priority in map(bytes.split, lines)
    ]


def active_swap() -> list[Path]:
    return [area.path for area in swap_areas()]


def zswap_is_enabled() -> bool:
    with suppress(OSError):
        return Path("/sys/module/zswap/parameters/enabled").read_text().startswith("Y")
    return False


def zswap_holds_pages() -> bool:
    """Those are compressed in RAM and not yet on the swap device, so no scan can see them."""
    if (held := meminfo().get("Zswapped")) is not None:
        return held > 0
    with suppress(OSError):
        return int(Path("/sys/kernel/debug/zswap/stored_pages").read_text()) > 0
    return zswap_is_enabled() and bool(swap_areas())
