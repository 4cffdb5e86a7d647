"""What every image format and every live collector looks like to the rest of memaudit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Self

from memaudit.errors import UnreadableError
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge_gaps, subtract, total_size
from memaudit.result import AddressSpace, Origin, Owner
from memaudit.units import format_size

OUTSIDE_RAM = ["files on disk", "swap", "video and device memory"]


class Source(ABC):
    """Memory with addresses. Every source gives one pass; most also give random access.

    A source that finds out as it goes completes `ranges`, `gaps` and `doubts` during the pass.
    """

    def __init__(self, origin: Origin, scope: str) -> None:
        self.origin = origin
        self.scope = scope
        self.outside = list(OUTSIDE_RAM)
        self.address_space: AddressSpace = "physical"
        self.live = False
        """It reads this machine, so it is scanned in one process through one locked buffer."""
        self.pid: int | None = None
        """The running process whose virtual memory this is."""
        self.held: list[tuple[Range, Owner]] = []
        """Owners that the source itself knows, such as the mappings in a process's core."""
        self.ranges: list[Range] = []
        """The addresses it holds: sorted, and merged where they touch."""
        self.gaps: list[Gap] = []
        self.doubts: list[str] = []
        """Missing data that has no address, such as a filtered dump. Rules out `clean`."""
        self.notes: list[str] = []
        self.doubts_if_linux: list[str] = []
        """What a real machine's memory never shows. With no kernel in the image, only notes."""
        self.checks: list[Callable[[Source], None]] = []
        """Run after the pass, to hold what was read against what should have been."""
        self.resources = ExitStack()
        """Released when the source is closed."""

    @abstractmethod
    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        """Fill `buffer` from its start again and again, and yield the addresses it then holds.

        `buffer` is page-aligned. What cannot be read goes into `gaps` or `doubts`, and the pass
        carries on as far as it can.
        """

    def read(self, address: int, size: int) -> bytes:
        """Exactly these bytes, or UnreadableError. For kernel structures, not for bulk data."""
        raise UnreadableError(f"{self.origin.name} can be read only once, from start to end")

    def expect(self, ranges: Sequence[Range], reason: str) -> None:
        """Whatever part of these the pass does not account for is a gap."""

        def check(_: Source) -> None:
            missing = subtract(ranges, [*self.ranges, *self.gaps])
            self.gaps += [Gap(each.start, each.end, reason) for each in missing]

        self.checks.append(check)

    def finish(self) -> None:
        """Called once the pass is over."""
        for check in self.checks:
            check(self)

    @property
    def expected_size(self) -> int | None:
        """How many bytes a pass will yield, if that is known beforehand."""
        return total_size(self.ranges) or None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()


class SeekableSource(Source):
    """A source that knows its ranges up front and can read any part of them."""

    parallel = True
    """Whether forked processes may read its parts at the same time."""

    @property
    def may_fork(self) -> bool:
        """A copy of this process would take memory from a machine that is being read."""
        return self.parallel and not self.live

    @abstractmethod
    def read_into(self, address: int, buffer: memoryview) -> None:
        """Fill all of `buffer`, or raise UnreadableError."""

    def map(self, address: int, size: int) -> memoryview | None:
        """As much of these bytes as can be viewed with no copy, if any."""
        return None

    def read(self, address: int, size: int) -> bytes:
        buffer = bytearray(size)
        self.read_into(address, memoryview(buffer))
        return bytes(buffer)

    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        for whole in self.ranges:
            for piece in whole.pieces(len(buffer) - len(buffer) % PAGE_SIZE):
                yield from self._read_around_failures(piece, buffer)
        self.gaps = merge_gaps(self.gaps)

    def _read_around_failures(self, piece: Range, buffer: memoryview) -> Iterator[Range]:
        try:
            self.read_into(piece.start, buffer[: piece.size])
        except UnreadableError as error:
            # A kernel refuses single pages, but a damaged file may fail for gigabytes.
            if piece.size <= PAGE_SIZE or not self.live:
                self.gaps.append(Gap(piece.start, piece.end, str(error)))
                return
        else:
            yield piece
            return
        for page in piece.pieces(PAGE_SIZE):
            yield from self._read_around_failures(page, buffer)


class EmptySource(Source):
    """Stands in where nothing at all could be read."""

    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        yield from ()


def gap_doubts(gaps: Sequence[Gap]) -> list[str]:
    return [
        f"{format_size(total_size(gap for gap in gaps if gap.reason == reason))} not read: {reason}"
        for reason in dict.fromkeys(gap.reason for gap in gaps)
    ]
