"""RAM through /proc/kcore, which needs no module and works under Secure Boot."""

import os
import stat
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from memaudit.capture.access import open_memory_file
from memaudit.capture.iomem import ram_entries, whole_pages
from memaudit.capture.machine import ZERO_PAGE, DirectSource, read_fully
from memaudit.capture.pagemap import read_words
from memaudit.errors import UnavailableError, UnreadableError
from memaudit.images import elf
from memaudit.images.contents import Stream
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge_gaps, subtract
from memaudit.units import MIB

_PATH = "/proc/kcore"
_NO_ADDRESS = (1 << 64) - 1
_FLAGS_BATCH = 16 * MIB

# Bits of /proc/kpageflags, from linux/kernel-page-flags.h.
_ANON, _SWAPBACKED, _UNEVICTABLE, _MLOCKED, _MAPPEDTODISK = (1 << n for n in (12, 14, 18, 33, 34))
_WITHHELD = {
    1 << 19: "poisoned by a hardware error",
    1 << 20: "offline memory",
    1 << 23: "given back to the hypervisor (ballooned)",
}
_SECRET = "hidden from the kernel by memfd_secret"


class KcoreSource(DirectSource):
    def __init__(self) -> None:
        with ExitStack() as resources:
            self._kcore = open_memory_file(_PATH, "CONFIG_PROC_KCORE")
            resources.callback(os.close, self._kcore)
            if not stat.S_ISREG(os.fstat(self._kcore).st_mode):
                raise UnavailableError(f"{_PATH} is masked, as in a container: run on the host")
            self._flags = open_memory_file("/proc/kpageflags", "CONFIG_PROC_PAGE_MONITOR")
            resources.callback(os.close, self._flags)
            super().__init__("kcore", _PATH, whole_pages(ram_entries()))
            with open(self._kcore, "rb", 0, closefd=False) as file:
                self._segments = ram_segments(elf.read_headers(Stream(file)).segments)
            self.resources.push(resources.pop_all())
        self._starts = [segment.paddr for segment in self._segments]
        self.resources.callback(self._flush_bounce_page)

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
        yield from super().read_ram(buffer)
        self._flush_bounce_page()

    def unreadable(self, page: memoryview) -> list[Gap]:
        held = [Range(each.paddr, each.paddr + each.filesz) for each in self._segments]
        absent = subtract(self.ram, held)
        gaps = [Gap(each.start, each.end, f"not in {_PATH}") for each in absent]
        for whole in subtract(self.ram, absent):
            for batch in whole.pieces(_FLAGS_BATCH):
                gaps += merge_gaps(self._withheld(batch, page))
        return merge_gaps(gaps)

    def _withheld(self, batch: Range, page: memoryview) -> Iterator[Gap]:
        words = memoryview(read_words(self._flags, batch)).cast("Q")
        if not any(map(_suspicion, set(words))):
            return
        secrets_possible = _secret_memory_may_exist()
        for index, flags in enumerate(words):
            address = batch.start + index * PAGE_SIZE
            reason = _suspicion(flags)
            if reason == _SECRET and not (secrets_possible and self._is_blank(address, page)):
                continue
            if reason:
                yield Gap(address, address + PAGE_SIZE, reason)

    def _is_blank(self, address: int, page: memoryview) -> bool:
        self.read_into(address, page)
        return ZERO_PAGE.startswith(page)

    def _flush_bounce_page(self) -> None:
        """The kernel keeps a copy of the last page read: make it one that programs never get."""
        with suppress(UnreadableError):
            self.read(self.ram[0].start, PAGE_SIZE)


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


@cache
def _suspicion(flags: int) -> str | None:
    """Secret memory has no flag of its own: it is a pinned page of a file that is on no disk."""
    for bit, reason in _WITHHELD.items():
        if flags & bit:
            return reason
    pinned = flags & (_UNEVICTABLE | _MLOCKED)
    return _SECRET if pinned and not flags & (_ANON | _SWAPBACKED | _MAPPEDTODISK) else None


def _secret_memory_may_exist() -> bool:
    """The kernel withdraws hibernation for as long as any exists."""
    states = Path("/sys/power/state")
    return not states.exists() or "disk" not in states.read_text()
