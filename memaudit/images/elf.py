"""ELF cores: of a machine (QEMU, virsh, VirtualBox, /proc/vmcore) or of one process."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents
from memaudit.images.extents import EXTENT_LIMIT, TO_THE_END, Extent, unplaced_rest
from memaudit.images.process_core import core_owners
from memaudit.images.source import Source
from memaudit.ranges import PAGE_SIZE, Gap, Range, subtract
from memaudit.units import MIB

PT_LOAD = 1
PT_NOTE = 4
_ET_CORE = 4
_PN_XNUM = 0xFFFF
_MAKEDUMPFILE_INCOMPLETE = 1
_NOTES_LIMIT = 64 * MIB
_DAMAGED = "the ELF headers are damaged"


class Segment(NamedTuple):
    type: int
    offset: int
    vaddr: int
    paddr: int
    filesz: int
    memsz: int


class Headers(NamedTuple):
    flags: int
    segments: list[Segment]
    end: int
    """Where the last thing that the headers describe ends in the file."""


def is_core(head: bytes) -> bool:
    e_type = head[16:18]
    return head.startswith(b"\x7fELF") and (
        len(e_type) < 2 or int.from_bytes(e_type, "big" if head[5] == 2 else "little") == _ET_CORE
    )


def read_headers(contents: Contents) -> Headers:
    raw = contents.read_exactly(0, 64)
    order = ">" if raw[5] == 2 else "<"
    wide = raw[4] == 2
    phoff, shoff, flags, phentsize, phnum, shentsize, shnum = struct.unpack_from(
        order + ("32xQQI2xHHHH" if wide else "28xIII2xHHHH"), raw
    )
    entry = struct.Struct(order + ("I4xQQQQQ8x" if wide else "IIIIII8x"))
    if phnum == _PN_XNUM:
        sh_info = contents.read_exactly(shoff + (44 if wide else 28), 4)
        (phnum,) = struct.unpack(order + "I", sh_info)
    if phentsize != entry.size or not 0 < phnum <= EXTENT_LIMIT:
        raise UnreadableError(_DAMAGED)
    table = contents.read_exactly(phoff, phnum * entry.size)
    segments = [Segment(*fields) for fields in entry.iter_unpack(table)]
    ends = [each.offset + each.filesz for each in segments if each.filesz]
    return Headers(flags, segments, max(phoff + len(table), shoff + shnum * shentsize, *ends))


def parse_notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """The name, type and body of each note."""
    position = 0
    while position + 12 <= len(data):
        name_size, body_size, note_type = struct.unpack_from("<III", data, position)
        body = position + 12 + (name_size + 3 & ~3)
        yield data[position + 12 : body].rstrip(b"\0"), note_type, data[body : body + body_size]
        position = body + (body_size + 3 & ~3)


def layout(contents: Contents, image: Source) -> Iterator[Extent]:
    headers = read_headers(contents)
    loads = [each for each in headers.segments if each.type == PT_LOAD]
    if not loads or any(max(each.offset, each.filesz) >= TO_THE_END for each in loads):
        raise UnreadableError(_DAMAGED)
    image.outside.append("CPU registers")
    of_process = all(each.paddr == 0 for each in loads) and 0 < loads[0].vaddr < 1 << 63
    if of_process:
        image.address_space = "virtual"
        image.outside.append("the kernel and other processes")
    elif headers.flags & _MAKEDUMPFILE_INCOMPLETE:
        image.doubts.append("makedumpfile marked this dump as incomplete")
    extents, omitted = _place(loads, of_process)
    parts: list[Extent | Segment] = [each for each in headers.segments if each.type == PT_NOTE]
    notes: list[tuple[bytes, int, bytes]] = []
    for part in sorted([*parts, *extents], key=lambda part: part.offset):
        if isinstance(part, Extent):
            yield part
        else:
            notes += parse_notes(contents.read_exactly(part.offset, min(part.filesz, _NOTES_LIMIT)))
    if of_process:
        image.held = core_owners([Range(each.address, each.end) for each in extents], notes)
    # VirtualBox describes device memory as segments with no bytes.
    if not any(name == b"VBCORE" for name, _, _ in notes):
        image.gaps += [Gap(each.start, each.end, "left out of the dump") for each in omitted]
    # A string table may follow the last thing described; a second image must not be ignored.
    if contents.read(headers.end + PAGE_SIZE, 1):
        yield unplaced_rest(headers.end + PAGE_SIZE, image, "more data follows the ELF core")


def _place(loads: list[Segment], of_process: bool) -> tuple[list[Extent], list[Range]]:
    """Each address once: /proc/vmcore has the kernel's text twice. Also what has no bytes."""
    extents: list[Extent] = []
    omitted: list[Range] = []
    covered = 0
    for start, load in sorted((each.vaddr if of_process else each.paddr, each) for each in loads):
        if start + max(load.filesz, load.memsz) >= 1 << 64:
            raise UnreadableError(_DAMAGED)
        repeated = max(0, covered - start)
        if load.filesz > repeated:
            extents.append(Extent(start + repeated, load.filesz - repeated, load.offset + repeated))
            covered = start + load.filesz
        omitted.append(Range(start + load.filesz, start + load.memsz))
    return extents, subtract(omitted, (Range(each.address, each.end) for each in extents))
