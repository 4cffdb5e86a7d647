"""Losses that no header shows: a cut between two ranges, and zeros that stand in for memory.

The same few places are looked at in a file and, as they go by, in a stream.
"""

from collections.abc import Iterator
from contextlib import suppress

from memaudit.errors import UnreadableError
from memaudit.images.extents import FileImage, StreamImage
from memaudit.images.source import Source
from memaudit.images.trampoline import named_tables
from memaudit.ranges import PAGE_SIZE, ZERO_PAGE, Range, subtract
from memaudit.units import GIB, MIB

_ZERO_TAIL = 4 * MIB
_TRAMPOLINE_LIMIT = 16
_TIME_OUT = "as when LiME times out: capture with timeout=0"


def lacks(table: int) -> str:
    return f"the image lacks a part of RAM: its kernel has a page table at {table:#x}"


def _page(address: int) -> Range:
    return Range(address, address + PAGE_SIZE)


def check_completeness(image: FileImage | StreamImage, snapshot_mark: int | None) -> None:
    """`snapshot_mark` is a page that a whole snapshot of this machine has, and a diff has not."""
    witness = _Witness(image.origin.format.partition("+")[0], snapshot_mark)
    if isinstance(image, StreamImage):
        image.watchers.append(witness.see)
    else:
        image.checks.append(witness.look)
    image.checks.append(witness.judge)


class _Witness:
    def __init__(self, image_format: str, snapshot_mark: int | None) -> None:
        self._format = image_format
        self._snapshot_mark = snapshot_mark
        self._kernels: list[list[int]] = []
        self._blank: set[int] = set()
        self._data_end = 0

    def _watched_pages(self) -> list[int]:
        return [0, self._snapshot_mark or 0, *(table for each in self._kernels for table in each)]

    def look(self, image: Source) -> None:
        for piece in self._places(image.ranges):
            with suppress(UnreadableError):
                self.see(piece, memoryview(image.read(piece.start, piece.size)))

    def _places(self, ranges: list[Range]) -> Iterator[Range]:
        yield from (Range(each.start, min(each.end, MIB)) for each in ranges if each.start < MIB)
        yield from map(_page, self._watched_pages())
        if self._format == "lime":
            yield from (Range(max(top.start, top.end - _ZERO_TAIL), top.end) for top in ranges[-1:])

    def see(self, piece: Range, data: memoryview) -> None:
        if piece.start < MIB:
            self._kernels += named_tables(data[: MIB - piece.start], piece.start)
            del self._kernels[_TRAMPOLINE_LIMIT:]
        for page in self._watched_pages():
            inside = piece.start <= page <= piece.end - PAGE_SIZE
            if inside and ZERO_PAGE.startswith(data[page - piece.start :][:PAGE_SIZE]):
                self._blank.add(page)
        if self._format == "lime":
            for end in range(piece.size, 0, -PAGE_SIZE):
                if not ZERO_PAGE.startswith(data[max(end - PAGE_SIZE, 0) : end]):
                    self._data_end = max(self._data_end, piece.start + end)
                    break

    def judge(self, image: Source) -> None:
        if image.address_space != "physical" or image.gaps or image.doubts:
            return
        # An earlier boot may have left a trampoline too, so one that is satisfied is enough.
        faults = [self._fault(tables, image.ranges) for tables in self._kernels]
        if self._snapshot_mark in self._blank:
            image.doubts.append(
                "what Firecracker writes at boot is missing, as in a diff snapshot: "
                "merge it into its base with `snapshot-editor edit-memory rebase`"
            )
        elif faults and all(faults):
            image.doubts.append(faults[0])
        elif self._ends_in_zeros(image.ranges):
            image.doubts_if_linux.append(f"the image ends in zeros, {_TIME_OUT}")

    def _fault(self, tables: list[int], ranges: list[Range]) -> str:
        if self._format == "flat":
            # It may be a whole memory file, in which higher addresses are not offsets.
            tables = [table for table in tables if table < 4 * GIB]
        if missing := subtract(map(_page, tables), ranges):
            return lacks(missing[-1].end - PAGE_SIZE)
        # LiME's `padded` starts with zeros. Other dumps may be of a kernel that is long gone.
        by_lime = self._format in ("lime", "raw") or (self._format == "flat" and 0 in self._blank)
        if by_lime and (blank := self._blank.intersection(tables)):
            return f"the kernel's page table at {max(blank):#x} is all zeros, {_TIME_OUT}"
        return ""

    def _ends_in_zeros(self, ranges: list[Range]) -> bool:
        """After one slow page, LiME by default writes zeros for the rest of the range.

        The top of RAM holds the kernel's first allocations, so zeros there are not real.
        """
        return self._format == "lime" and any(
            top.size > 4 * _ZERO_TAIL and top.end - self._data_end >= _ZERO_TAIL
            for top in ranges[-1:]
        )
