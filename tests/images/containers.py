"""Image formats, written from their specifications. Each takes pairs of address and bytes."""

import bz2
import gzip
import lzma
import shutil
import struct
import zlib
from functools import partial

import cramjam

from tests.builders import elf_core, lime

PAGE = 4096


def zstd(data):
    return bytes(cramjam.zstd.compress(data))


def lime_zlib(data):
    packer = zlib.compressobj(wbits=11, memLevel=5)
    return packer.compress(data) + packer.flush()


def xz_in_two_members(data):
    return lzma.compress(data[:999]) + bytes(4) + lzma.compress(data[999:])


def avml(*ranges):
    records = b""
    for address, data in ranges:
        packed = bytes(cramjam.snappy.compress(data))
        records += struct.pack("<4sIQQ8x", b"AVML", 2, address, address + len(data) - 1)
        records += packed + struct.pack("<Q", len(packed))
    return records


def _pages(ranges):
    return {
        (address + offset) // PAGE: data[offset : offset + PAGE]
        for address, data in ranges
        for offset in range(0, len(data), PAGE)
    }


def snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def kdump(*ranges, level=0, pack=zstd):
    pages = _pages(ranges)
    bitmap = sum(1 << pfn for pfn in pages).to_bytes((max(pages) // 32768 + 1) * PAGE, "little")
    header = struct.pack("<8si412xIiII", b"KDUMP   ", 6, 0, PAGE, 1, 2 * len(bitmap) // PAGE)
    start = header.ljust(PAGE, b"\0") + struct.pack("<8xi", level).ljust(PAGE, b"\0") + bitmap * 2
    packed = [min(page, pack(page), key=len) for page in pages.values()]
    offset, table = len(start) + 24 * len(pages), b""
    flag = {zlib.compress: 1, snappy: 4, zstd: 0x20}[pack]
    for each in packed:
        table += struct.pack("<QII8x", offset, len(each), flag if len(each) < PAGE else 0)
        offset += len(each)
    return start + table + b"".join(packed)


def flattened(data):
    parts = ((offset, data[offset : offset + 5000]) for offset in range(0, len(data), 5000))
    records = b"".join(struct.pack(">qq", offset, len(part)) + part for offset, part in parts)
    return b"makedumpfile".ljust(PAGE, b"\0") + records + struct.pack(">qq", -1, -1)


def windows(*ranges):
    header = bytearray(b"PAGEDU64".ljust(2 * PAGE, b"\0"))
    struct.pack_into("<I", header, 0x88, len(ranges))
    for index, (address, data) in enumerate(ranges):
        struct.pack_into("<QQ", header, 0x98 + 16 * index, address // PAGE, len(data) // PAGE)
    struct.pack_into("<I", header, 0xF98, 1)
    return bytes(header) + b"".join(data for _, data in ranges)


def xen(*ranges):
    pages = _pages(ranges)
    sections = [
        b"",
        b"\0.shstrtab\0.note.Xen\0.xen_pfn\0.xen_pages\0",
        b"\4\0\0\0\0\0\0\0\0\0\0\2Xen\0",
        struct.pack(f"<{len(pages)}Q", *pages),
        b"".join(pages.values()),
    ]
    start = struct.pack(
        "<4sBBB9xHHI16xQ4x6H", b"\x7fELF", 2, 1, 1, 4, 62, 1, 64, 64, 56, 0, 64, 5, 1
    )
    offset = 64 + 64 * len(sections)
    for section in sections:
        start += struct.pack("<24xQQ24x", offset, len(section))
        offset += len(section)
    return start + b"".join(sections)


def process_core():
    """Of `sleep`, pid 7, with a page of /lib mapped at 0x10000."""
    bodies = {
        3: struct.pack("<24xi12x16s", 7, b"sleep"),
        0x46494C45: struct.pack("<5Q8s", 1, PAGE, 0x10000, 0x11000, 0, b"/lib"),
    }
    notes = b"".join(
        struct.pack("<III8s", 5, len(body), kind, b"CORE") + body for kind, body in bodies.items()
    )
    core = bytearray(elf_core((0, notes), (0, b"memory")))
    struct.pack_into("<I", core, 64, 4)
    struct.pack_into("<Q", core, 64 + 56 + 16, 0x10000)
    return bytes(core)


def swap_area(slots):
    return struct.pack("<1024xII3054x", 1, len(slots) // PAGE) + b"SWAPSPACE2" + slots


def vmware_state(*ranges):
    def tag(name, value, *index):
        numbers = struct.pack(f"<{len(index) + 1}I", *index, value)
        return bytes([len(index) << 6 | 4, len(name)]) + name + numbers

    tags, offset = tag(b"regionsCount", len(ranges)), 0
    for index, (address, data) in enumerate(ranges):
        tags += tag(b"regionPPN", address // PAGE, index)
        tags += tag(b"regionPageNum", offset // PAGE, index)
        tags += tag(b"regionSize", len(data) // PAGE, index)
        offset += len(data)
    return struct.pack("<III64sQQ", 0xBED2BED2, 0, 1, b"memory", 92, 0) + tags + bytes(2)


def _wrapped(wrapper, inner=lime):
    return lambda *ranges: wrapper(inner(*ranges))


# The first word of each name is the format that a scan reports.
CONTAINERS = {
    "lime": lime,
    "elf": elf_core,
    "avml": avml,
    "kdump": kdump,
    "kdump with Snappy": partial(kdump, pack=snappy),
    "kdump with zlib": partial(kdump, pack=zlib.compress),
    "windows64": windows,
    "xen": xen,
    "kdump flattened": _wrapped(flattened, kdump),
    "lime+zlib": _wrapped(lime_zlib),
    "lime+gzip": _wrapped(gzip.compress),
    "lime+xz": _wrapped(lzma.compress),
    "lime+bzip2": _wrapped(bz2.compress),
    "lime+zstd": _wrapped(zstd),
    "lime+xz in two members": _wrapped(xz_in_two_members),
    "elf+zstd": _wrapped(zstd, elf_core),
    "avml+gzip": _wrapped(gzip.compress, avml),
    "kdump+xz": _wrapped(lzma.compress, kdump),
    "windows64+zstd": _wrapped(zstd, windows),
}


def for_makedumpfile(dump, copy):
    """It wants the program headers straight after the ELF header, where QEMU has sections."""
    shutil.copyfile(dump, copy)
    with copy.open("r+b") as file:
        header = bytearray(file.read(64))
        offset, count = struct.unpack_from("<Q16xH", header, 32)
        file.seek(offset)
        table = file.read(56 * count)
        struct.pack_into("<QQ4xH", header, 32, 64, 0, 64)
        struct.pack_into("<HH", header, 60, 0, 0)
        file.seek(0)
        file.write(header + table)
    return copy
