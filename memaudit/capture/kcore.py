"""RAM through /proc/kcore, which needs no module and works under Secure Boot."""

import os
import stat
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, closing

from memaudit.capture.machine import DirectSource, read_fully
from memaudit.capture.withheld import (
    FREED_UNMAPPED,
    OFFLINE,
    ONLY_IF_BLANK,
    WithheldPages,
    freed_pages_are_unmapped,
)
from memaudit.errors import UnavailableError, UnreadableError
from memaudit.images import elf
from memaudit.images.contents import Stream
from memaudit.linux.access import open_memory_file
from memaudit.linux.iomem import offline_memory, ram_entries, whole_pages
from memaudit.ranges import ZERO_PAGE, Gap, Range, merge_gaps, subtract

_PATH = "/proc/kcore"
_NO_ADDRESS = (1 << 64) - 1


class KcoreSource(DirectSource):
    def __init__(self) -> None:
        with ExitStack() as resources:
            self._kcore = open_memory_file(_PATH, "CONFIG_PROC_KCORE")
            resources.callback(os.close, self._kcore)
            if not stat.S_ISREG(os.fstat(self._kcore).st_mode):
                raise UnavailableError(f"{_PATH} is masked, as in a container: run on the host")
            self._withheld = resources.enter_context(closing(WithheldPages()))
            super().__init__("kcore", _PATH, whole_pages(ram_entries()))
            with open(self._kcore, "rb", 0, closefd=False) as file:
                self._segments = ram_segments(elf.read_headers(Stream(file)).segments)
            self.resources.push(resources.pop_all())
        self._starts = [segment.paddr for segment in self._segments]
        self.resources.callback(self.flush_bounce_page)

    def read_into(self, address: int, buffer: memoryview) -> None:
        while buffer:
            segment = self._segments[bisect_right(self._starts, address) - 1]
            skipped = address - segment.paddr
            if not 0 <= skipped < segment.filesz:
                raise UnreadableError(f"{_PATH} does not hold address {address:#x}")
            part = buffer[: segment.filesz - skipped]
            read_fully(self._kcore, segment.offset + skipped, part, _PATH)
            address, buffer = address + len(part), buffer[len(part) :]

    def read_ram(self, buffer: memoryview) -> Iterator[Range]:
        if freed_pages_are_unmapped():
            self.doubts.append(f"{FREED_UNMAPPED}, which then read as zeros")
        yield from super().read_ram(buffer)

    def unreadable(self, page: memoryview) -> list[Gap]:
        held = [Range(each.paddr, each.paddr + each.filesz) for each in self._segments]
        absent = subtract(self.ram, held)
        gaps = [Gap(each.start, each.end, f"not in {_PATH}") for each in absent]
        # Linux 7.2 no longer flags these pages.
        online = subtract(self.ram, [*absent, *offline_memory()])
        gaps += [Gap(r.start, r.end, OFFLINE) for r in subtract(self.ram, [*absent, *online])]
        for whole in online:
            gaps += merge_gaps(
                gap
                for gap in self._withheld.among(whole)
                if gap.reason not in ONLY_IF_BLANK or self._is_blank(gap.start, page)
            )
        return merge_gaps(gaps)

    def _is_blank(self, address: int, page: memoryview) -> bool:
        self.read_into(address, page)
        return ZERO_PAGE.startswith(page)


def ram_segments(segments: list[elf.Segment]) -> list[elf.Segment]:
    """Sorted, and without the kernel's text, which repeats a part of RAM."""
    placed = [each for each in segments if each.type == elf.PT_LOAD and each.paddr != _NO_ADDRESS]
    # All of RAM is mapped at one distance from its physical address; the text at another.
    largest = max(placed, key=lambda each: each.filesz, default=None)
    if largest is None or not any(each.paddr for each in placed):
        raise UnavailableError(f"{_PATH} gives no physical addresses: use --via lime")
    distance = largest.vaddr - largest.paddr
    direct = [each for each in placed if each.vaddr - each.paddr == distance]
    return sorted(direct, key=lambda each: each.paddr)
