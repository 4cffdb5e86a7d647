import struct
import subprocess

import pytest

from memaudit.audits.retention.hardware import parse_dimms
from memaudit.audits.retention.reservation import choose_range, instructions, safe_part
from memaudit.capture.devmem import parse_reservations
from memaudit.ranges import Range
from memaudit.units import GIB, MIB

FIRMWARE_RAM = [Range(0, 0x9FC00), Range(MIB, 2 * GIB), Range(4 * GIB, 10 * GIB)]
IOMEM = """\
00100000-1fffffff : System RAM
20000000-23ffffff : Reserved
  23000000-230fffff : ramoops:dmesg
24000000-7fffffff : System RAM
80000000-8fffffff : Reserved
"""


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("16M$0x20000000", [Range(0x20000000, 0x21000000)]),
        ("64M$0x20000000", [Range(0x20000000, 0x23000000), Range(0x23100000, 0x24000000)]),
        ("8K$0x20000800", [Range(0x20001000, 0x20002000)]),
        ("16M$0x80000000", []),
        ("16M$0x30000000", []),
        ("64K$0x10000", []),
        ("16M!0x20000000", []),
    ],
)
def test_only_unused_ram_that_the_user_reserved_is_written(option, expected):
    assert safe_part(parse_reservations(f"ro memmap={option}"), FIRMWARE_RAM, IOMEM) == expected


def test_the_suggestion_is_well_inside_ram_and_high_if_it_can_be():
    for ram in (FIRMWARE_RAM, FIRMWARE_RAM[:2], [Range(MIB, 255 * MIB)]):
        chosen = choose_range(ram)
        assert ram[-1].start + chosen.size <= chosen.start < chosen.end <= ram[-1].end - chosen.size
        assert chosen.size <= ram[-1].size / 8
    assert choose_range([Range(MIB, 64 * MIB)]) is None


def test_the_dollar_survives_the_shell_and_then_grub():
    lines = [each.strip() for each in instructions(Range(GIB, GIB + 64 * MIB)).splitlines()]
    plain, in_menu, in_defaults = (each for each in lines if "memmap=" in each)

    def shell(script):
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout.strip()

    assert shell(f'{in_defaults}; printf %s "$GRUB_CMDLINE_LINUX"') == in_menu
    # GRUB's script language quotes as the shell does.
    assert shell(f"printf %s {in_menu}") == plain == "memmap=64M$0x40000000"


def memory_device(size, extended=0):
    fields = struct.pack(
        "<BB10xH2xBBB2xHBBBBxI", 17, 32, size, 1, 0, 0x1A, 3200, 2, 3, 0, 4, extended
    )
    return fields + b"DIMM A\0Maker\0SERIAL\0PART-1  \0\0"


def test_modules_are_read_from_smbios_without_their_serial_numbers():
    table = b"\0\4\0\0BIOS\0\0" + b"".join(map(memory_device, (8192, 0, 0x7FFF), (0, 0, 65536)))
    assert parse_dimms(table) == [
        f"DIMM A: {size} GiB DDR4 3200 MT/s Maker PART-1" for size in (8, 64)
    ]
    assert all(len(parse_dimms(table[:length])) <= 2 for length in range(len(table)))
