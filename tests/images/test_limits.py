"""Small files that promise a great deal, and files that change under the scan."""

import gzip
import lzma
import os
import random
import struct
import threading
import time
import zlib

import pytest

import memaudit
from memaudit.images import extents
from memaudit.images.contents import Stream
from memaudit.scanner.stamps import StampMatcher
from tests import builders
from tests.images.containers import PAGE, avml, flattened, kdump, zstd
from tests.kernel.mutations import memory_limit

MIB = 1 << 20


def elf_with(*segments):
    """Each is a type, an offset, an address and a size."""
    header = bytearray(builders.elf_core()[:64])
    struct.pack_into("<H", header, 56, len(segments))
    table = (struct.pack("<I4xQ8xQQQ8x", *each, each[-1]) for each in segments)
    return bytes(header) + b"".join(table)


def elf_with_too_many_segments():
    header = bytearray(builders.elf_core()[:64] + bytes(64))
    struct.pack_into("<Q", header, 40, 64)
    struct.pack_into("<H", header, 56, 0xFFFF)
    struct.pack_into("<I", header, 64 + 44, (1 << 20) + 1)
    return bytes(header)


def kdump_header(bitmap_pages):
    header = bytearray(kdump((0, bytes(PAGE)))[: 2 * PAGE])
    struct.pack_into("<I", header, 436, bitmap_pages)
    return bytes(header)


def xz_with_a_huge_window():
    packed = bytearray(lzma.compress(b"memory", preset=0))
    packed[16] = 40
    packed[20:24] = struct.pack("<I", zlib.crc32(packed[12:20]))
    return bytes(packed)


BOMBS = {
    "tiny parts: LiME": lambda: builders.lime(*((2 * n, b".") for n in range(50_000))),
    "tiny parts: flattened": lambda: (
        flattened(b"")[:PAGE] + b"".join(struct.pack(">qqx", -n % 99_999, 1) for n in range(99_999))
    ),
    "segments": elf_with_too_many_segments,
    "damaged: one stretch at many addresses": lambda: elf_with(
        *((1, 0, n << 32, MIB) for n in range(20_000))
    ),
    "damaged: empty AVML chunks": lambda: avml((0, b"."))[:32] + b"\xfe\0\0\0" * MIB,
    "damaged: a 2 GiB bitmap": lambda: kdump_header(1 << 19),
    "cut short: a bitmap of 256 GiB": lambda: kdump_header(4096) + b"\xff" * 16 * MIB,
    "cut short: a range of 2 PiB": lambda: struct.pack("<4sIQQ8x", b"EMiL", 1, 0, 1 << 51),
    "Memory usage limit": xz_with_a_huge_window,
    "too much memory": lambda: b"\x28\xb5\x2f\xfd\0\x98\x09\0\0.",
}


@pytest.mark.slow
@pytest.mark.parametrize("pack", [bytes, zstd])
@pytest.mark.parametrize("name", BOMBS)
def test_past_a_limit_an_image_is_given_up(scan, name, pack):
    data = pack(BOMBS[name]())
    with memory_limit(64 * MIB):
        result = scan(data)
    assert result.verdict == "inconclusive"
    assert name.partition(":")[0] in " ".join(result.doubts)
    assert len(result.coverage.ranges) < 5000


def test_ranges_have_a_limit(scan, monkeypatch):
    monkeypatch.setattr(extents, "EXTENT_LIMIT", 3)
    ranges = [(2 * PAGE * n, bytes(PAGE)) for n in range(4)]
    assert scan(builders.lime(*ranges[:3])).verdict == "clean"
    assert scan(builders.lime(*ranges)).doubts == ["the image has over 3 ranges"]


def test_nesting_has_a_limit(scan):
    data = builders.stamps(64)
    for _ in range(4):
        data = gzip.compress(data)
    assert scan(data).needles[0].copies == 64
    with pytest.raises(memaudit.MemauditError, match="over 4 deep"):
        scan(gzip.compress(data))


@pytest.mark.slow
def test_notes_are_read_only_so_far(scan):
    """These segments name a billion of them."""
    notes = struct.pack("<III4s", 1, 0, 1, b"A") * (MIB // 16)
    segments = [(4, MIB, 0, MIB)] * 18_000
    core = elf_with(*segments, (1, 2 * MIB, 0, PAGE)).ljust(MIB, b"\0") + notes + bytes(PAGE)
    assert scan(core).verdict == "clean"


@pytest.mark.slow
def test_memory_does_not_grow_with_what_a_stream_unpacks_to(scan):
    data = zstd(zstd(bytes(MIB)) * 512)
    with memory_limit(32 * MIB):
        assert scan(data).coverage.scanned_bytes == 512 * MIB


@pytest.mark.parametrize(
    ("size", "pack", "new_size"),
    [
        pytest.param(4 * MIB, bytes, 2 * MIB, id="read"),
        pytest.param(64 * MIB, bytes, 2 * MIB, id="mapped"),
        pytest.param(64 * MIB, bytes, 64 * MIB - 99, id="mapped, inside the last page"),
        pytest.param(8 * MIB, zstd, 7 * MIB, id="compressed"),
        pytest.param(4 * MIB, bytes, 5 * MIB, id="growing"),
    ],
)
def test_an_image_that_changes_size_under_the_scan_is_not_clean(
    tmp_path, monkeypatch, size, pack, new_size
):
    image = tmp_path / "image"
    image.write_bytes(pack(random.Random(1).randbytes(4 * MIB)) * (size // (4 * MIB)))
    assert memaudit.scan(image).verdict == "clean"
    match = StampMatcher.match

    def resize_then_match(*arguments):
        os.truncate(image, new_size)
        match(*arguments)

    monkeypatch.setattr(StampMatcher, "match", resize_then_match)
    result = memaudit.scan(image)
    assert result.verdict == "inconclusive"
    if new_size == 2 * MIB:
        assert result.coverage.gaps[-1].end == size


def test_an_empty_pipe_that_does_not_block_has_not_ended():
    reader, writer = os.pipe2(os.O_NONBLOCK)

    def write_late():
        time.sleep(0.05)
        os.write(writer, b"late")
        os.close(writer)

    threading.Thread(target=write_late).start()
    with os.fdopen(reader, "rb", 0) as pipe:
        assert Stream(pipe).read(0, 99) == b"late"


@pytest.mark.parametrize("end", [None, -9], ids=["whole", "cut"])
def test_no_decoder_outlives_the_scan(scan, end):
    before = set(threading.enumerate())
    scan(zstd(gzip.compress(bytes(PAGE)))[:end])
    assert set(threading.enumerate()) <= before
