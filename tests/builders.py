"""Stamps and images made from their specifications, with none of memaudit's own code."""

import json
import struct

MASK = (1 << 64) - 1
PREFIX = bytes.fromhex("9a9a9a9a9ae1")


def _mix(value):
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK
    return value ^ value >> 31


def checksum(first_half):
    head, label = struct.unpack("<QQ", first_half)
    first = _mix(head * 0x9E3779B97F4A7C15 + label & MASK)
    return struct.pack("<QQ", first, _mix(first + label & MASK))


def one_stamp(run, channel, serial):
    masked = (serial ^ 0xA569C3965A).to_bytes(5, "little")
    first_half = PREFIX + bytes([channel]) + bytes.fromhex(run) + masked
    return first_half + checksum(first_half)


def stamps(count, run="0badcafe", channel=1, first=0):
    return b"".join(one_stamp(run, channel, first + index) for index in range(count))


def as_pixels(data, *, padding=b"\xff", swapped=False):
    data += bytes(-len(data) % 3)
    pixels = (data[index : index + 3] for index in range(0, len(data), 3))
    return b"".join((pixel[::-1] if swapped else pixel) + padding for pixel in pixels)


def lime(*ranges):
    """Each range is an address and its bytes."""
    return b"".join(
        struct.pack("<IIQQ8x", 0x4C694D45, 1, address, address + len(data) - 1) + data
        for address, data in ranges
    )


def elf_core(*ranges, missing=0, flags=0):
    """The last range claims `missing` bytes more than it stores."""
    header = struct.pack(
        "<4sBBB9xHHIQQQIHHHHHH", b"\x7fELF", 2, 1, 1, 4, 62, 1, 0, 64, 0, flags, 64, 56,
        len(ranges), 0, 0, 0,
    )  # fmt: skip
    offset = 64 + 56 * len(ranges)
    for index, (address, data) in enumerate(ranges, 1):
        size = len(data) + (missing if index == len(ranges) else 0)
        header += struct.pack("<IIQQQQQQ", 1, 7, offset, 0, address, len(data), size, 0)
        offset += len(data)
    return header + b"".join(data for _, data in ranges)


def _gist(document):
    result = json.loads(document)
    return {key: result.get(key) for key in ("verdict", "doubts", "notes", "owners")}


def result_of(process, status):
    """Of a command that ran here or in a guest."""
    assert getattr(process, "returncode", getattr(process, "status", None)) == status, (
        process.stderr or _gist(process.stdout)
    )
    return json.loads(process.stdout)


def needle(result, name):
    (found,) = (each for each in result["needles"] if each["name"] == name)
    return found
