"""Images with no header: flat files, LiME's `padded` and `raw`, and a VM's memory file."""

import struct
from collections.abc import Iterator, Sequence

from memaudit.images.contents import Contents
from memaudit.images.extents import TO_THE_END, Extent, unplaced_rest
from memaudit.images.source import Source
from memaudit.ranges import Range
from memaudit.units import GIB, MIB

_HIGH_RAM = 4 * GIB
_E820_RAM = 1

# Where RAM starts, how much of it lies below the PCI hole, and from what size there is a hole.
MACHINES = {
    "q35": (0, 0x80000000, 0xB0000000),
    "pc": (0, 0xC0000000, 0xE0000000),
    "firecracker": (0, 0xC0000000, 0),
    "firecracker-1.12": (0, 0xD0000000, 0),
    "arm64-virt": (0x40000000, TO_THE_END, 0),
    "arm64-firecracker": (0x80000000, TO_THE_END, 0),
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


def machine_layout(machine: str, contents: Contents, image: Source) -> Iterator[Extent]:
    base, low_size, split_from = MACHINES[machine]
    size = contents.size or contents.random_access().size or 0
    if size <= low_size or size < split_from:
        yield Extent(base, TO_THE_END, 0)
    else:
        yield Extent(base, low_size, 0)
        yield Extent(_HIGH_RAM, TO_THE_END, low_size)


def recognise_machine(contents: Contents) -> str | None:
    """The firmware leaves its memory map in the first megabyte, with the size of high RAM."""
    size = contents.size or 0
    splits = {name: low for name, (_, low, least) in MACHINES.items() if size > max(low, least - 1)}
    first_megabyte = contents.read(0, MIB) if splits else b""
    for name, low_size in splits.items():
        if struct.pack("<QQI", _HIGH_RAM, size - low_size, _E820_RAM) in first_megabyte:
            return name
    return None
