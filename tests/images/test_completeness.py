"""Losses that no header shows, on small files. test_real_tools.py has them in real captures."""

import gzip
import struct

import pytest

from tests import builders
from tests.images.containers import PAGE, avml

MIB = 1 << 20
HIGH = 1 << 32
TABLE = b"\x63".ljust(PAGE, b"\0")

plain_and_compressed = pytest.mark.parametrize("pack", [bytes, gzip.compress])


def first_megabyte(top_table, header_at=0x98000):
    """As Linux leaves it: a header that points at a copy of the top page table."""
    entries = [0] * 512
    entries[0] = entries[511] = MIB | 0x63
    entries[490] = top_table | 0x67
    # vmalloc's tables may be empty.
    entries[400:464] = [MIB + PAGE | 0x67] * 64
    memory = bytearray(MIB)
    struct.pack_into("<6I", memory, header_at, 0, 0, 0, 0, 0, header_at + 0x4000)
    struct.pack_into("<512Q", memory, header_at + 0x4000, *entries)
    return bytes(memory)


def machine(top_table=TABLE, top=HIGH):
    """The top table is not in the last range, as under UEFI."""
    return [
        (PAGE, first_megabyte(top)[PAGE:0x9FC00]),
        (MIB, TABLE + bytes(PAGE)),
        (top, top_table),
        (top + MIB, TABLE),
    ]


@plain_and_compressed
@pytest.mark.parametrize("container", [builders.lime, avml, builders.elf_core])
def test_a_cut_between_two_ranges_is_noticed(scan, container, pack):
    assert scan(pack(container(*machine()))).verdict == "clean"
    for count in (1, 2):
        (doubt,) = scan(pack(container(*machine()[:count]))).doubts
        assert "lacks a part of RAM" in doubt


@plain_and_compressed
def test_a_time_out_before_the_last_range_is_noticed(scan, pack):
    timed_out = machine(top_table=bytes(PAGE))
    assert "timeout=0" in scan(pack(builders.lime(*timed_out))).doubts[0]
    # A hypervisor has no time-out, and may dump a guest whose kernel is gone.
    assert scan(pack(builders.elf_core(*timed_out))).verdict == "clean"


@plain_and_compressed
def test_a_zero_tail_is_doubted_only_where_there_is_a_kernel(scan, pack):
    assert scan(pack(builders.lime((0, bytes(20 * MIB))))).verdict == "clean"
    memory = b"OSRELEASE=6.1\n".ljust(20 * MIB, b"\0")
    assert "timeout=0" in scan(pack(builders.lime((0, memory)))).doubts[0]
    assert scan(pack(builders.lime((0, memory + b"." + bytes(3 * MIB))))).verdict == "clean"


@plain_and_compressed
def test_a_flat_image_is_held_to_its_kernel_only_where_offsets_are_addresses(scan, pack):
    padded = first_megabyte(MIB + 2 * PAGE) + TABLE + bytes(PAGE) + TABLE
    assert scan(pack(padded)).verdict == "clean"
    assert "lacks a part of RAM" in scan(pack(padded[:-PAGE])).doubts[0]
    assert "timeout=0" in scan(pack(padded[:-PAGE] + bytes(PAGE))).doubts[0]
    raw, memory_file = padded[PAGE:], first_megabyte(HIGH) + TABLE
    assert [scan(pack(each)).verdict for each in (raw, memory_file)] == ["clean", "clean"]


def test_an_earlier_boots_trampoline_is_passed_over(scan):
    earlier = first_megabyte(2 * HIGH, header_at=0x80000)[PAGE:0x90000]
    (_, low), *rest = machine()
    assert scan(builders.lime((PAGE, earlier + low[len(earlier) :]), *rest)).verdict == "clean"
    assert scan(builders.lime((PAGE, earlier), *rest)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("name", "offset"), [("firecracker", 0x508), ("arm64-firecracker", 3 * MIB)]
)
def test_a_firecracker_diff_snapshot_is_not_clean(scan, name, offset):
    memory = bytearray(4 * MIB) + b"changed since the last snapshot"
    assert "diff snapshot" in scan(memory, machine=name).doubts[0]
    memory[offset] = 0xFF
    assert scan(memory, machine=name).verdict == "clean"
