"""What the collectors that read this machine have in common."""

import os
import socket
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime

from memaudit import state
from memaudit.buffer import locked_ranges
from memaudit.errors import UnreadableError
from memaudit.images.source import SeekableSource, Source
from memaudit.linux.pagemap import physical_pages, read_words
from memaudit.linux.processes import process_status
from memaudit.ranges import PAGE_SIZE, ZERO_PAGE, Gap, Range, merge, merge_gaps, subtract
from memaudit.result import Origin
from memaudit.units import KIB


def local_origin(name: str, collector: str) -> Origin:
    return Origin(
        name=name,
        format=collector,
        captured_at=datetime.now(UTC),
        host=socket.gethostname(),
        boot_id=state.boot_id(),
        kernel=os.uname().release,
    )


def read_fully(descriptor: int, offset: int, buffer: memoryview, name: str) -> None:
    while buffer:
        try:
            count = os.preadv(descriptor, [buffer], offset)
        except OSError as error:
            raise UnreadableError(f"{name} refused to read it: {error.strerror}") from None
        if not count:
            raise UnreadableError(f"{name} ended before it")
        offset, buffer = offset + count, buffer[count:]


class MachineSource(Source):
    """This machine's RAM. Whatever part of `ram` a pass does not deliver is a gap.

    Each pass starts afresh, so one source can be opened early and read many times.
    """

    def __init__(self, collector: str, name: str, ram: list[Range]) -> None:
        super().__init__(local_origin(name, collector), "this machine's RAM")
        self.live = True
        self.ram = ram
        self.ranges = ram

    @abstractmethod
    def read_ram(self, buffer: memoryview) -> Iterator[Range]:
        """Like `read_pass`, in rising order. Narrows `ranges` before the first block."""

    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        self.origin.captured_at = datetime.now(UTC)
        self.ranges, self.gaps, self.doubts = self.ram, [], []
        delivered: list[Range] = []
        with closing(_OwnPages()) as own_pages:
            for block in self.read_ram(buffer):
                own_pages.blank(block, buffer)
                joins = delivered and delivered[-1].end == block.start
                delivered.append(Range(delivered.pop().start, block.end) if joins else block)
                yield block
        reason = f"{self.origin.name} did not deliver it"
        missing = subtract(self.ram, [*delivered, *self.gaps])
        self.gaps = merge_gaps([*self.gaps, *(Gap(r.start, r.end, reason) for r in missing)])
        self.ranges = delivered
        self.origin.footprint_bytes = int(process_status()["VmHWM"]) * KIB


class _OwnPages:
    """The physical pages of this process's locked buffers.

    They hold what is being looked for and copies of what was just read. Neither may be counted.
    """

    def __init__(self) -> None:
        self._areas = merge(locked_ranges())
        self._pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
        self._words = b""
        self._addresses: list[int] = []

    def blank(self, block: Range, buffer: memoryview) -> None:
        self._locate()
        first, stop = (bisect_left(self._addresses, edge) for edge in (block.start, block.end))
        for address in self._addresses[first:stop]:
            buffer[address - block.start :][:PAGE_SIZE] = ZERO_PAGE

    def close(self) -> None:
        os.close(self._pagemap)

    def _locate(self) -> None:
        # Compaction moves even locked pages, and their old places then belong to others.
        words = b"".join([read_words(self._pagemap, area) for area in self._areas])
        if words != self._words:
            self._words, self._addresses = words, sorted(physical_pages(words))


class DirectSource(MachineSource, SeekableSource):
    """RAM behind a file that can be read at any address."""

    @abstractmethod
    def unreadable(self, page: memoryview) -> list[Gap]:
        """What it would refuse, or pass off as zeros. `page` is room to try reading into."""

    def read_ram(self, buffer: memoryview) -> Iterator[Range]:
        self.gaps = self.unreadable(buffer[:PAGE_SIZE])
        self.ranges = subtract(self.ram, self.gaps)
        yield from SeekableSource.read_pass(self, buffer)
        self.flush_bounce_page()

    def flush_bounce_page(self) -> None:
        """The kernel keeps a copy of the last page read: make it one that programs never get."""
        with suppress(UnreadableError):
            self.read(self.ram[0].start, PAGE_SIZE)
