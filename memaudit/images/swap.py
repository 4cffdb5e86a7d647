"""Swap devices and swap files, read as the kernel wrote them: around the page cache."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from memaudit.errors import UnreadableError
from memaudit.files import bypass_cache
from memaudit.images import flat
from memaudit.images.contents import Contents, PlainFile
from memaudit.images.extents import CUT_SHORT, Extent, ExtentMap
from memaudit.images.source import SeekableSource, Source
from memaudit.linux.disk_blocks import Blocks, blocks_of, on_device
from memaudit.linux.file_systems import EXT4, file_system_of
from memaudit.ranges import Gap, Range, subtract
from memaudit.result import Origin, Owner
from memaudit.units import KIB

# All but the first mark a hibernation image.
_SIGNATURES = (b"SWAPSPACE2", b"S1SUSPEND\0", b"S2SUSPEND\0", b"ULSUSPEND\0", b"LINHIB0001")
_LAST_PAGE = struct.Struct("<1028xI")


def page_size(head: bytes) -> int | None:
    """The signature ends the first page."""
    sizes = (
        size for size in (4 * KIB, 16 * KIB, 64 * KIB) if head[size - 10 : size] in _SIGNATURES
    )
    return next(sizes, None)


def _describe(image: Source, head: bytes) -> None:
    image.address_space = "swap"
    image.outside = ["RAM", "files on disk", "what is left of compressed hibernation images"]
    name = image.origin.name
    owner = Owner(kind="swap", label=f"swap on {name}", path=name, offset=0)
    image.held = [(Range(0, 1 << 62), owner)]
    page = page_size(head)
    if page is None:
        return
    if head[page - 10 : page] != _SIGNATURES[0]:
        image.doubts.append(f"{name} holds a hibernation image, which cannot be decoded")
    end = (_LAST_PAGE.unpack_from(head)[0] + 1) * page
    image.expect([Range(0, end)], CUT_SHORT)


def layout(head: bytes, contents: Contents, image: Source) -> Iterator[Extent]:
    _describe(image, head)
    yield from flat.layout(contents, image)


class SwapArea(SeekableSource):
    """Swapping writes to the disk's blocks, so the cache of the file or device can be stale.

    A file system also reads the blocks of a preallocated file as zeros, whatever swap wrote
    there, and ext4 with `data=journal` answers a direct read from its cache. Such blocks are read
    from the device under it.
    """

    def __init__(
        self, origin: Origin, scope: str, descriptor: int, head: bytes = b"", *, live: bool = False
    ) -> None:
        super().__init__(origin, scope)
        _describe(self, head)
        file = PlainFile(descriptor)
        self.live, self.ranges = live, [Range(0, file.size)]
        # Direct reads must be aligned, which the windows of a parallel scan are not.
        self.parallel = file.size % (4 * KIB) > 0 or not bypass_cache(descriptor)
        may_be_cached = file_system_of(descriptor) == EXT4
        if may_be_cached and not live:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        blocks = blocks_of(descriptor, file.size)
        hidden = [each for each in blocks if each.is_unwritten or (may_be_cached and live)]
        places = [Range(each.offset, each.offset + each.size) for each in hidden]
        plain = subtract(self.ranges, places)
        self._maps = [
            ExtentMap(file, [Extent(each.start, each.size, each.start) for each in plain])
        ]
        try:
            self._maps += [self._through_device(descriptor, hidden)] if hidden else []
        except OSError as error:
            reason = f"{origin.name} must be read on the device under it ({error.strerror})"
            self.gaps += [Gap(each.start, each.end, reason) for each in places]
            self.ranges = plain

    def _through_device(self, descriptor: int, blocks: list[Blocks]) -> ExtentMap:
        path, placed = on_device(descriptor, blocks)
        device = os.open(path, os.O_RDONLY | os.O_DIRECT)
        self.resources.callback(os.close, device)
        self.parallel = False
        extents = [Extent(each.offset, each.size, each.place) for each in placed]
        return ExtentMap(PlainFile(device), extents)

    def read_into(self, address: int, buffer: memoryview) -> None:
        while buffer:
            extents, size = self._locate(address)
            extents.read_into(address, buffer[:size])
            address, buffer = address + size, buffer[size:]

    def _locate(self, address: int) -> tuple[ExtentMap, int]:
        for extents in self._maps:
            with suppress(UnreadableError):
                return extents, extents.locate(address).size
        raise UnreadableError(f"{self.origin.name} ends before offset {address:#x}")
