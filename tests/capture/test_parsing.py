import pytest

from memaudit.capture.devmem import parse_reservations
from memaudit.capture.lime import pages_sent
from memaudit.linux.iomem import offline_memory, parse_ram, whole_pages
from memaudit.linux.mappings import parse_smaps
from memaudit.ranges import Range
from memaudit.units import GIB, KIB, MIB

IOMEM = """\
00000000-00000fff : Reserved
00001000-0009fbff : System RAM
00100000-5a7fe017 : System RAM
  1b800000-1c601d31 : Kernel code
5a7fe018-5a80e057 : System RAM
140000000-17fffffff : virtio0
  140000000-147ffffff : System RAM (virtio_mem)
"""


def test_ram_includes_nested_entries_and_only_whole_pages():
    assert whole_pages(parse_ram(IOMEM)) == [
        Range(0x1000, 0x9F000),
        Range(0x100000, 0x5A7FE000),
        Range(0x5A7FF000, 0x5A80E000),
        Range(0x140000000, 0x148000000),
    ]


def test_lime_starts_an_unaligned_entry_at_its_page():
    assert pages_sent(Range(0x5A7FE018, 0x5A80E058)) == Range(0x5A7FE000, 0x5A80E000)
    assert pages_sent(Range(0x1000, 0x9FC00)) == Range(0x1000, 0x9F000)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("quiet memmap=64M$0x20000000\n", [Range(512 * MIB, 576 * MIB)]),
        ("memmap=1G@4G,010k$2g memmap=4096$0", [Range(2 * GIB, 2 * GIB + 8 * KIB), Range(0, 4096)]),
        ("memmap=exactmap memmap=4G!12G nomemmap=1M$1M", []),
    ],
)
def test_reservations_are_read_as_the_kernel_reads_them(command_line, expected):
    assert parse_reservations(command_line) == expected


def test_smaps_gives_names_as_text_and_knows_swapped_mappings():
    first, second = parse_smaps(
        b"1000-3000 rw-s 00002000 00:01 77      /memfd:a b\xff (deleted)\nRss: 0 kB\nSwap: 0 kB\n"
        b"5000-6000 ---p 00000000 00:00 0 \nRss:    0 kB\nSwap:    4 kB\n"
    )
    assert (first.path, first.offset, first.size) == ("/memfd:a b\\xff (deleted)", 0x2000, 0x2000)
    assert (first.is_shared_memory, first.touched) == (True, False)
    assert (second.path, second.is_shared_memory, second.touched) == ("", False, True)


def test_offline_blocks_are_listed(tmp_path):
    assert offline_memory(tmp_path) == []
    (tmp_path / "block_size_bytes").write_text("8000000\n")
    for number, state in ((9, "online"), (10, "offline"), (11, "offline"), (12, "going-offline")):
        (tmp_path / f"memory{number}").mkdir()
        (tmp_path / f"memory{number}/state").write_text(f"{state}\n")
    assert offline_memory(tmp_path) == [Range(10 << 27, 12 << 27)]
