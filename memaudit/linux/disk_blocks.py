"""Where a file's bytes lie on the block device under it (linux/fiemap.h, linux/btrfs.h)."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.file_systems import BTRFS, file_system_of

_FS_IOC_FIEMAP = 0xC020660B
_FIEMAP = struct.Struct("<QQIII4x")
_FIEMAP_EXTENT = struct.Struct("<QQQ16xI12x")
_FIEMAP_SYNC, _FIEMAP_UNWRITTEN, _FIEMAP_BATCH = 1, 0x800, 256

_BTRFS_IOC_TREE_SEARCH, _BTRFS_IOC_DEV_INFO, _BTRFS_ARGUMENT_SIZE = 0xD0009411, 0xD000941E, 4096
_CHUNK_TREE, _CHUNK_OBJECT, _CHUNK_ITEM = 3, 256, 228
_SEARCH = struct.Struct("<7Q3I36x")
# The header's offset and size, then the chunk's length, its stripes, and where the first one is.
_FOUND_CHUNK = struct.Struct("<16xQ4xIQ36xH2xQQ")
_FOUND_HEADER_SIZE, _DEVICE_PATH_OFFSET = 32, 3072
_ANY = (1 << 64) - 1


class Blocks(NamedTuple):
    offset: int
    size: int
    place: int
    is_unwritten: bool
    """The file system reads these as zeros, whatever is on the disk."""


def blocks_of(file: int, size: int) -> Iterator[Blocks]:
    """Nothing for a device, or a file system that does not say. Pass them to `on_device`."""
    position = 0
    while position < size:
        request = bytearray(_FIEMAP.size + _FIEMAP_BATCH * _FIEMAP_EXTENT.size)
        _FIEMAP.pack_into(request, 0, position, size - position, _FIEMAP_SYNC, 0, _FIEMAP_BATCH)
        try:
            fcntl.ioctl(file, _FS_IOC_FIEMAP, request)
        except OSError:
            return
        count = _FIEMAP.unpack_from(request)[3]
        if not count:
            return
        table = request[_FIEMAP.size :][: count * _FIEMAP_EXTENT.size]
        for offset, place, length, flags in _FIEMAP_EXTENT.iter_unpack(table):
            position = offset + length
            unwritten = bool(flags & _FIEMAP_UNWRITTEN)
            yield Blocks(offset, min(position, size) - offset, place, unwritten)


def on_device(file: int, all_blocks: list[Blocks]) -> tuple[Path, list[Blocks]]:
    """The device, and the blocks with `place` as an offset in it."""
    if file_system_of(file) == BTRFS:
        return _on_btrfs_device(file, all_blocks)
    number = os.fstat(file).st_dev
    name = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve(True).name
    return Path("/dev", name), all_blocks


def _on_btrfs_device(file: int, all_blocks: list[Blocks]) -> tuple[Path, list[Blocks]]:
    """Btrfs gives places in an address space of its own, which its chunks map to devices."""
    chunks = list(_single_chunks(file))
    devices, placed = set(), []
    for blocks in all_blocks:
        for start, length, device, place in chunks:
            first, end = max(blocks.place, start), min(blocks.place + blocks.size, start + length)
            if first < end:
                devices.add(device)
                offset = blocks.offset + first - blocks.place
                placed.append(Blocks(offset, end - first, place + first - start, True))
    if len(devices) != 1 or sum(b.size for b in placed) != sum(b.size for b in all_blocks):
        raise OSError(errno.ENOTSUP, "Btrfs has it on several devices")
    info = bytearray(_BTRFS_ARGUMENT_SIZE)
    struct.pack_into("<Q", info, 0, devices.pop())
    fcntl.ioctl(file, _BTRFS_IOC_DEV_INFO, info)
    return Path(os.fsdecode(bytes(info[_DEVICE_PATH_OFFSET:]).partition(b"\0")[0])), placed


def _single_chunks(file: int) -> Iterator[tuple[int, int, int, int]]:
    """The start, length, device and place of each chunk that has one stripe, as swap needs."""
    position, count = 0, 1
    while count:
        request = bytearray(_BTRFS_ARGUMENT_SIZE)
        _SEARCH.pack_into(
            request, 0, _CHUNK_TREE, _CHUNK_OBJECT, _CHUNK_OBJECT, position, _ANY, 0, _ANY,
            _CHUNK_ITEM, _CHUNK_ITEM, _BTRFS_ARGUMENT_SIZE,
        )  # fmt: skip
        fcntl.ioctl(file, _BTRFS_IOC_TREE_SEARCH, request)
        count, at = _SEARCH.unpack_from(request)[-1], _SEARCH.size
        for _ in range(count):
            start, size, length, stripes, device, place = _FOUND_CHUNK.unpack_from(request, at)
            position, at = start + 1, at + _FOUND_HEADER_SIZE + size
            if stripes == 1:
                yield start, length, device, place
