"""Where this machine's RAM is."""

import re
from pathlib import Path

from memaudit.errors import UnavailableError
from memaudit.ranges import PAGE_SIZE, Range, merge

_ENTRY = re.compile(r"^ *([0-9a-f]+)-([0-9a-f]+) : (.*)$", re.MULTILINE)
# Hot-plugged RAM is nested, and has its driver's name in brackets.
_SYSTEM_RAM = re.compile(r"System RAM( \(.*\))?")


def read_iomem() -> str:
    return Path("/proc/iomem").read_text(errors="replace")


def parse_entries(iomem: str) -> list[tuple[Range, str]]:
    found = _ENTRY.findall(iomem)
    return [(Range(int(start, 16), int(last, 16) + 1), name) for start, last, name in found]


def parse_ram(iomem: str) -> list[Range]:
    """Each entry of /proc/iomem that is RAM, as it stands."""
    return [entry for entry, name in parse_entries(iomem) if _SYSTEM_RAM.fullmatch(name)]


def ram_entries() -> list[Range]:
    entries = parse_ram(read_iomem())
    if not any(entry.size >= PAGE_SIZE for entry in entries):
        raise UnavailableError("/proc/iomem hides its addresses: run as root, outside a container")
    return entries


def whole_pages(entries: list[Range]) -> list[Range]:
    """The kernel never hands out a page that an entry covers only in part."""
    return merge(
        Range(each.start + -each.start % PAGE_SIZE, each.end - each.end % PAGE_SIZE)
        for each in entries
    )


def offline_memory(blocks: Path = Path("/sys/devices/system/memory")) -> list[Range]:
    """It stays in /proc/iomem, and newer kernels no longer mark it in /proc/kpageflags."""
    offline = [
        int(state.parent.name.removeprefix("memory"))
        for state in blocks.glob("memory[0-9]*/state")
        if state.read_text().strip() == "offline"
    ]
    size = int((blocks / "block_size_bytes").read_text(), 16) if offline else 0
    return merge(Range(number * size, (number + 1) * size) for number in offline)
