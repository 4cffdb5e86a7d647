"""ELF cores: of a machine (QEMU, virsh, VirtualBox, /proc/vmcore) or of one process."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from memaudit.errors import UnreadableError
from memaudit.images.contents import Contents
from memaudit.images.extents import TO_THE_END, UNPLACED, Extent, unplaced_rest
from memaudit.images.process_core import Notes, core_owners
from memaudit.images.source import Source
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge, subtract, total_size
from memaudit.units import MIB

PT_LOAD = 1
PT_NOTE = 4
_ET_CORE = 4
_PN_XNUM = 0xFFFF
_MAKEDUMPFILE_INCOMPLETE = 1
_SEGMENT_LIMIT = 1 << 20
_NOTES_LIMIT = 64 * MIB
_NOTE_COUNT_LIMIT = 1 << 18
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
    table_end: int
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
    if phentsize != entry.size or not phnum:
        raise UnreadableError(_DAMAGED)
    if phnum > _SEGMENT_LIMIT:
        raise UnreadableError(f"the ELF core has over {_SEGMENT_LIMIT:,} segments")
    table = contents.read_exactly(phoff, phnum * entry.size)
    segments = [Segment(*fields) for fields in entry.iter_unpack(table)]
    ends = [each.offset + each.filesz for each in segments if each.filesz]
    table_end = phoff + len(table)
    return Headers(flags, segments, table_end, max(table_end, shoff + shnum * shentsize, *ends))


def _parse_notes(data: bytes) -> Iterator[tuple[tuple[bytes, int], bytes]]:
    """The name and type of each note, and its body. One with no name ends them."""
    position = 0
    while position + 12 <= len(data):
        name_size, body_size, note_type = struct.unpack_from("<III", data, position)
        if not name_size:
            return
        body = position + 12 + (name_size + 3 & ~3)
        yield (data[position + 12 : body].rstrip(b"\0"), note_type), data[body : body + body_size]
        position = body + (body_size + 3 & ~3)


def layout(contents: Contents, image: Source) -> Iterator[Extent]:
    headers = read_headers(contents)
    loads = [each for each in headers.segments if each.type == PT_LOAD]
    if not loads or headers.end >= TO_THE_END:
        raise UnreadableError(_DAMAGED)
    image.outside.append("CPU registers")
    of_process = all(each.paddr == 0 for each in loads) and 0 < loads[0].vaddr < 1 << 63
    if of_process:
        image.address_space = "virtual"
        image.outside += ["the kernel and other processes", "mappings that the core does not list"]
    elif headers.flags & _MAKEDUMPFILE_INCOMPLETE:
        image.doubts.append("makedumpfile marked this dump as incomplete")
    extents, omitted = _place(loads, of_process)
    notes: Notes = {}
    yield from _in_file_order(contents, headers, [*extents, *_unlisted(headers)], notes)
    names = {name for name, _ in notes}
    if of_process:
        image.held = core_owners([Range(each.address, each.end) for each in extents], notes)
    if b"ERASEINFO" in names:
        image.doubts.append("makedumpfile erased parts of this dump")
    # VirtualBox describes device memory as segments with no bytes.
    if b"VBCORE" not in names:
        image.gaps += [Gap(each.start, each.end, "left out of the dump") for each in omitted]
    # A string table may follow the last thing described; a second image must not be ignored.
    if len(contents.read(headers.end, PAGE_SIZE + 1)) > PAGE_SIZE:
        yield unplaced_rest(headers.end, image, "more data follows the ELF core")


def _in_file_order(
    contents: Contents, headers: Headers, extents: list[Extent], notes: Notes
) -> Iterator[Extent]:
    """Fills in `notes` as they come by."""
    room, count = _NOTES_LIMIT, _NOTE_COUNT_LIMIT
    note_segments = [each for each in headers.segments if each.type == PT_NOTE]
    parts: list[Extent | Segment] = [*note_segments, *extents]
    for part in sorted(parts, key=lambda part: part.offset):
        if isinstance(part, Extent):
            yield part
        else:
            size = min(part.filesz, room)
            found = list(islice(_parse_notes(contents.read_exactly(part.offset, size)), count))
            notes.update(found)
            room, count = room - size, count - len(found)


def _unlisted(headers: Headers) -> list[Extent]:
    """With `paging`, QEMU writes all of RAM but has segments only for what was mapped."""
    listed = [Range(each.offset, each.offset + each.filesz) for each in headers.segments]
    last = max((each.end for each in listed if each.size), default=0)
    rest = subtract([Range(headers.table_end, last)], listed)
    return [
        Extent(UNPLACED + each.start, each.size, each.start)
        for each in rest
        if each.size >= PAGE_SIZE
    ]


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
    stored = [Range(each.offset, each.offset + each.size) for each in extents]
    # With the same bytes at many addresses, a small file would take for ever.
    if total_size(merge(stored)) < total_size(stored):
        raise UnreadableError(_DAMAGED)
    return extents, subtract(omitted, (Range(each.address, each.end) for each in extents))
