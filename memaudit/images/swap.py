"""Swap devices and swap files, read as the kernel wrote them: around the page cache."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memaudit.errors import UnreadableError
from memaudit.files import bypass_cache
from memaudit.images import flat
from memaudit.images.contents import Contents, PlainFile
from memaudit.images.extents import CUT_SHORT, Extent, ExtentMap
from memaudit.images.source import SeekableSource, Source
from memaudit.ranges import Gap, Range, subtract
from memaudit.result import Origin, Owner
from memaudit.units import KIB

# All but the first mark a hibernation image.
_SIGNATURES = (b"SWAPSPACE2", b"S1SUSPEND\0", b"S2SUSPEND\0", b"ULSUSPEND\0", b"LINHIB0001")
_LAST_PAGE = struct.Struct("<1028xI")
_FS_IOC_FIEMAP = 0xC020660B
_FIEMAP = struct.Struct("<QQIII4x")
_FIEMAP_EXTENT = struct.Struct("<QQQ16xI12x")
_FIEMAP_SYNC, _FIEMAP_UNWRITTEN, _FIEMAP_BATCH = 1, 0x800, 256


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
    there. Those are read from the device under it.
    """

    def __init__(self, origin: Origin, scope: str, descriptor: int, head: bytes = b"") -> None:
        super().__init__(origin, scope)
        _describe(self, head)
        file = PlainFile(descriptor)
        self.ranges = [Range(0, file.size)]
        # Direct reads must be aligned, which the windows of a parallel scan are not.
        self.parallel = file.size % (4 * KIB) > 0 or not bypass_cache(descriptor)
        preallocated = list(_unwritten_extents(descriptor, file.size))
        written = subtract(self.ranges, (Range(each.address, each.end) for each in preallocated))
        self._maps = [
            ExtentMap(file, [Extent(each.start, each.size, each.start) for each in written])
        ]
        if preallocated:
            try:
                self._maps.append(ExtentMap(self._open_device(descriptor), preallocated))
            except OSError:
                reason = f"{origin.name} is preallocated, so it takes root to read it on its device"
                self.gaps += [Gap(each.address, each.end, reason) for each in preallocated]
                self.ranges = written

    def _open_device(self, descriptor: int) -> PlainFile:
        number = os.fstat(descriptor).st_dev
        name = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve(True).name
        device = os.open(f"/dev/{name}", os.O_RDONLY | os.O_DIRECT)
        self.resources.callback(os.close, device)
        self.parallel = False
        return PlainFile(device)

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


def _unwritten_extents(descriptor: int, size: int) -> Iterator[Extent]:
    position = 0
    while position < size:
        request = bytearray(_FIEMAP.size + _FIEMAP_BATCH * _FIEMAP_EXTENT.size)
        _FIEMAP.pack_into(request, 0, position, size - position, _FIEMAP_SYNC, 0, _FIEMAP_BATCH)
        try:
            fcntl.ioctl(descriptor, _FS_IOC_FIEMAP, request)
        except OSError:
            return
        count = _FIEMAP.unpack_from(request)[3]
        if not count:
            return
        table = request[_FIEMAP.size :][: count * _FIEMAP_EXTENT.size]
        for logical, physical, length, flags in _FIEMAP_EXTENT.iter_unpack(table):
            position = logical + length
            if flags & _FIEMAP_UNWRITTEN:
                yield Extent(logical, min(position, size) - logical, physical)
