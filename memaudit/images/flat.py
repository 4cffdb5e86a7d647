"""Images with no header: flat files, LiME's `padded` and `raw`, and a VM's memory file."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memaudit.images.contents import Contents
from memaudit.images.extents import TO_THE_END, Extent, unplaced_rest
from memaudit.images.source import Source
from memaudit.ranges import Range
from memaudit.units import GIB, MIB

_HIGH_RAM = 4 * GIB
_FIRMWARE_RESERVE = 16 * MIB
_MAP_COPY_LIMIT = 64


class Machine(NamedTuple):
    base: int
    holes: tuple[Range, ...] = ()
    """Addresses that are kept for devices. RAM carries on above each."""
    split_from: int = 0
    """Less RAM than this is not split."""
    snapshot_mark: int | None = None
    """A page that the hypervisor fills at boot and that the guest never writes."""


def _pci_hole(start: int) -> Range:
    return Range(start, _HIGH_RAM)


MACHINES = {
    "q35": Machine(0, (_pci_hole(0x80000000),), 0xB0000000),
    "pc": Machine(0, (_pci_hole(0xC0000000),), 0xE0000000),
    # Firecracker puts a descriptor table in the first page, or on arm64 the kernel at 2 MiB.
    "firecracker": Machine(
        0, (_pci_hole(0xC0000000), Range(256 * GIB, 512 * GIB)), snapshot_mark=0
    ),
    "firecracker-1.12": Machine(0, (_pci_hole(0xD0000000),), snapshot_mark=0),
    "arm64-virt": Machine(0x40000000),
    "arm64-firecracker": Machine(0x80000000, snapshot_mark=0x80300000),
}


def layout(contents: Contents, image: Source) -> Iterator[Extent]:
    yield Extent(0, TO_THE_END, 0)


def joined_layout(ram: Sequence[Range], contents: Contents, image: Source) -> Iterator[Extent]:
    """These ranges, one after another with the holes dropped."""
    offset = 0
    for each in ram:
        yield Extent(each.start, each.size, offset)
        offset += each.size
    if contents.read(offset, 1):
        yield unplaced_rest(offset, image, "the image is longer than the RAM in --iomem")


def machine_layout(machine: Machine, contents: Contents, image: Source) -> Iterator[Extent]:
    size = contents.size or contents.random_access().size or 0
    address, offset = machine.base, 0
    for hole in machine.holes:
        below = hole.start - address
        if size <= offset + below or size < machine.split_from:
            break
        yield Extent(address, below, offset)
        address, offset = hole.end, offset + below
    yield Extent(address, TO_THE_END, offset)


def recognise_machine(contents: Contents) -> Machine | None:
    """The firmware leaves its memory map in the first megabyte. It must add up to the file."""
    if not contents.size:
        return None
    first_megabyte = contents.read(0, MIB)
    low_ends = [MIB + size for size in _ram_sizes(first_megabyte, MIB)]
    for high_size in _ram_sizes(first_megabyte, _HIGH_RAM):
        low_size = contents.size - high_size
        if any(0 <= low_size - end < _FIRMWARE_RESERVE for end in low_ends):
            return Machine(0, (_pci_hole(low_size),))
    return None


def _ram_sizes(memory: bytes, address: int) -> list[int]:
    """Of the E820 entries for RAM at this address."""
    entry = re.escape(struct.pack("<Q", address)) + b"(.{8})\x01\0\0\0"
    sizes = re.findall(entry, memory, re.DOTALL)[:_MAP_COPY_LIMIT]
    return [int.from_bytes(size, "little") for size in sizes]
