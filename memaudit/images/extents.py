"""Images in which stretches of the file are stretches of memory, as they are."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents, PlainFile
from memaudit.images.source import SeekableSource, Source
from memaudit.ranges import Gap, Range, merge
from memaudit.result import Origin

TO_THE_END = 1 << 62
"""The size of an extent that lasts as long as the file does."""
UNPLACED = 1 << 52
"""Bytes whose address is lost are scanned at this address, past all RAM, plus their offset."""
ZEROS = -1
"""The offset of an extent that is known to be zeros, and so is not stored."""
EXTENT_LIMIT = 1 << 22
_SCRAPS_ALLOWED = 4096
_SMALLEST_AVERAGE = 512
_WORTH_MAPPING = 1 << 20
CUT_SHORT = "the image is cut short"


class Extent(NamedTuple):
    address: int
    size: int
    offset: int

    @property
    def end(self) -> int:
        return self.address + self.size


Layout = Callable[[Contents, Source], Iterator[Extent]]
"""A format: yields extents in file order, and tells the source what else it learns.

It reads its headers in file order too, so that the same code serves files and streams.
"""


def unplaced_rest(offset: int, image: Source, cause: str) -> Extent:
    image.doubts.append(
        f"{cause} at byte {offset:,}; the rest was scanned at {UNPLACED:#x} plus its file offset"
    )
    return Extent(UNPLACED + offset, TO_THE_END, offset)


class ExtentMap:
    def __init__(self, contents: Contents, extents: list[Extent]) -> None:
        self._contents = contents
        self._extents = sorted(extents)
        self._starts = [extent.address for extent in self._extents]
        self.ranges = merge(Range(extent.address, extent.end) for extent in extents)

    def locate(self, address: int) -> Extent:
        """The rest of the extent that holds this address."""
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= self._extents[index].end:
            raise UnreadableError(f"the image does not hold address {address:#x}")
        start, size, offset = self._extents[index]
        skipped = address - start
        return Extent(address, size - skipped, offset if offset == ZEROS else offset + skipped)

    def read_into(self, address: int, buffer: memoryview) -> None:
        while buffer:
            _, size, offset = self.locate(address)
            part = buffer[:size]
            if _fetch(self._contents, offset, part) < len(part):
                raise UnreadableError(CUT_SHORT)
            address, buffer = address + size, buffer[size:]


def _fetch(contents: Contents, offset: int, buffer: memoryview) -> int:
    if offset != ZEROS:
        return contents.read_into(offset, buffer)
    buffer[:] = bytes(len(buffer))
    return len(buffer)


def refuse_scraps(count: int, size: int) -> None:
    """Each part costs time and memory, and no real image is made of tiny ones."""
    if count > _SCRAPS_ALLOWED + size // _SMALLEST_AVERAGE:
        raise UnreadableError(f"the image has over {_SCRAPS_ALLOWED:,} tiny parts")


def _walk(layout: Layout, contents: Contents, image: Source) -> Iterator[Extent]:
    size = 0
    try:
        for count, extent in enumerate(layout(contents, image)):
            if count == EXTENT_LIMIT:
                raise UnreadableError(f"the image has over {EXTENT_LIMIT:,} ranges")
            refuse_scraps(count, size := size + extent.size)
            yield extent
    except UnreadableError as error:
        image.doubts.append(str(error))


def _present_part(extent: Extent, size: int, image: Source, cause: str = CUT_SHORT) -> Extent:
    if size < extent.size < TO_THE_END:
        image.gaps.append(Gap(extent.address + size, extent.end, cause))
    return extent._replace(size=size)


class FileImage(SeekableSource):
    def __init__(self, origin: Origin, scope: str, file: PlainFile, layout: Layout) -> None:
        super().__init__(origin, scope)
        self._file = file
        extents = [
            extent
            if extent.offset == ZEROS
            else _present_part(extent, max(0, min(extent.size, file.size - extent.offset)), self)
            for extent in _walk(layout, file, self)
        ]
        self._map = ExtentMap(file, [extent for extent in extents if extent.size])
        self.ranges = self._map.ranges

    def read_into(self, address: int, buffer: memoryview) -> None:
        self._map.read_into(address, buffer)

    def map(self, address: int, size: int) -> memoryview | None:
        extent = self._map.locate(address)
        if extent.offset == ZEROS or extent.size < _WORTH_MAPPING:
            return None
        return self._file.map(extent.offset, min(size, extent.size))


class StreamImage(Source):
    """Read from start to end: a pipe, a FIFO, or a compressed file."""

    def __init__(self, origin: Origin, scope: str, contents: Contents, layout: Layout) -> None:
        super().__init__(origin, scope)
        self._contents = contents
        self._layout = layout
        self._extents: list[Extent] = []
        self._map: ExtentMap | None = None
        self.watchers: list[Callable[[Range, memoryview], None]] = []
        """Shown each block as it passes, since going back to one is slow or impossible."""

    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        for extent in _walk(self._layout, self._contents, self):
            done, cause = 0, CUT_SHORT
            try:
                while done < extent.size:
                    offset = ZEROS if extent.offset == ZEROS else extent.offset + done
                    if not (count := _fetch(self._contents, offset, buffer[: extent.size - done])):
                        break
                    block = Range(extent.address + done, extent.address + done + count)
                    for watch in self.watchers:
                        watch(block, buffer[:count])
                    yield block
                    done += count
            except UnreadableError as error:
                cause = str(error)
                self.doubts.append(cause)
            self._extents.append(_present_part(extent, done, self, cause))
        self.ranges = merge(Range(extent.address, extent.end) for extent in self._extents)

    def read(self, address: int, size: int) -> bytes:
        if self._map is None:
            present = [extent for extent in self._extents if extent.size]
            self._map = ExtentMap(self._contents.random_access(), present)
        buffer = bytearray(size)
        self._map.read_into(address, memoryview(buffer))
        return bytes(buffer)
