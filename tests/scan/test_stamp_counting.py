"""The fast scanner against a naive one, through every way that it reads."""

import gzip
import random
from collections import Counter

import pytest

from memaudit import stamp
from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.scanner import engine
from memaudit.scanner.stamps import StampMatcher
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Window
from tests import builders

MIB = 1 << 20


def naive_scan(ranges):
    """The address and the first half of every plain stamp."""
    found = []
    for address, data in ranges:
        position = -1
        while (position := data.find(builders.PREFIX, position + 1)) >= 0:
            candidate = data[position : position + 32]
            if len(candidate) == 32 and builders.checksum(candidate[:16]) == candidate[16:]:
                found.append((address + position, candidate[:16]))
    return found


def random_memory(rng, size):
    data = bytearray(rng.randbytes(size) if rng.random() < 0.5 else size)
    decoys = [b"\x9a" * 700, builders.PREFIX * 9, builders.stamps(1)[:31]]
    for _ in range(60):
        series = rng.choice(["0badcafe", "00000001"]), rng.choice([1, 3])
        piece = builders.stamps(rng.choice([1, 2, 40, 300, 1100]), *series, rng.randrange(500))
        piece = rng.choice([piece, piece, *decoys])
        near_edge = rng.randrange(0, size, 1 << 18) - rng.randrange(len(piece) + 1)
        at = max(0, rng.choice([near_edge, rng.randrange(size), size - len(piece)]))
        data[at : at + len(piece)] = piece
    return bytes(data[:size])


@pytest.fixture(params=["sequential", "parallel", "stream"])
def scan(request, tmp_path, monkeypatch):
    if request.param == "parallel":
        monkeypatch.setattr(engine, "_WORTH_FORKING", 0)
        monkeypatch.setattr(engine, "_PART_SIZE", MIB + MIB // 2)

    def run(data, **query):
        image = tmp_path / "image"
        image.write_bytes(gzip.compress(data, 0) if request.param == "stream" else data)
        return scan_image(Query(**query), image)

    return run


@pytest.mark.parametrize("seed", range(5))
def test_equals_a_naive_scanner_on_random_layouts(scan, seed):
    rng = random.Random(seed)
    start = rng.randrange(5000)
    memory = random_memory(rng, 4 * MIB + rng.randrange(5000))
    seam = rng.choice(naive_scan([(0, memory)]))[0] + rng.randrange(32)
    apart = (1 << 32, random_memory(rng, 70_000))
    result = scan(builders.lime((start, memory[:seam]), (start + seam, memory[seam:]), apart))

    expected = naive_scan([(start, memory), apart])
    addresses = [f.address + 32 * index for f in result.findings for index in range(f.count)]
    assert sorted(addresses) == [address for address, _ in expected]

    def name(half):
        return f"{half[7:11].hex()}/{stamp.CHANNELS[half[6]]}"

    assert {n.name: n.copies for n in result.needles} == Counter(name(h) for _, h in expected)
    distinct = Counter(map(name, {half for _, half in expected}))
    assert {n.name: n.distinct for n in result.needles} == distinct
    assert result.coverage.scanned_bytes == len(memory) + len(apart[1])


@pytest.mark.parametrize(
    ("form", "padding", "swapped"),
    [
        ("pixels", b"\0", False),
        ("pixels", b"\x9a", False),
        ("pixels-swapped", b"\xff", True),
        ("packed-pixels-swapped", b"", True),
    ],
)
def test_finds_stamps_in_pixels_at_every_phase_and_across_blocks(scan, form, padding, swapped):
    pixels = builders.as_pixels(builders.stamps(300), padding=padding, swapped=swapped)
    result = scan(bytes(MIB - 1001) + pixels + bytes(MIB // 2 - len(pixels) // 2) + pixels)
    assert [(n.copies, n.distinct) for n in result.needles] == [(600, 300)]
    assert [(f.form, f.count) for f in result.findings] == [(form, 300)] * 2


def test_a_stamp_cut_by_a_hole_in_memory_is_none(scan):
    whole = builders.stamps(1)
    assert scan(builders.lime((0, whole[:20]), (4096, whole[20:]))).verdict == "clean"
    assert scan(builders.lime((0, whole[:20]), (20, whole[20:]))).verdict == "found"


def test_random_data_holds_no_stamp(scan):
    rng = random.Random(7)
    forged = b"".join(builders.PREFIX + rng.randbytes(26) for _ in range(20_000))
    result = scan(rng.randbytes(8 * MIB) + forged)
    assert (result.verdict, result.needles) == ("clean", [])


def test_a_cut_list_keeps_exact_counts_and_every_needle(scan):
    scattered = b"".join(builders.one_stamp("0badcafe", 1, n) + bytes(32) for n in range(10_500))
    result = scan(scattered + builders.stamps(1, run="00000001"))
    assert result.truncated
    assert len(result.findings) <= 10_002
    assert {finding.needle for finding in result.findings} == {"0badcafe/ram", "00000001/ram"}
    assert sorted(owner.count for owner in result.owners) == [1, 10_500]
    assert sum(cell.count for cell in result.memory_map.cells) == 10_501


def test_the_same_stamps_are_traced_wherever_they_move(scan):
    first, second = builders.stamps(2000), builders.stamps(2000, first=2000)
    (before,) = scan(first + second, trace=True).needles
    (after,) = scan(second + first, trace=True).needles
    assert len(before.tracers) == 256
    assert {each.serial for each in before.tracers} == {each.serial for each in after.tracers}
    assert all(each.address == 32 * each.serial for each in before.tracers)


@pytest.mark.parametrize("shift", [-32, -31, -3, -2, -1, 0])
def test_a_lone_stamp_between_blank_stretches_and_after_chance_anchors(scan, shift):
    memory = bytearray(4 * MIB)
    memory[MIB + shift : MIB + shift + 32] = builders.stamps(1)
    chance = b"\x9a\x9a\x9a......" * (48 + shift)
    memory[3 * MIB - len(chance) : 3 * MIB + 32] = chance + builders.stamps(1)
    assert [each.address for each in scan(bytes(memory)).findings] == [MIB + shift, 3 * MIB]


@pytest.mark.parametrize("seed", range(3))
def test_a_lone_stamp_in_any_form_is_found_behind_stray_magic_at_the_edge_of_a_search(seed):
    rng, three = random.Random(seed), builders.stamps(3)
    for _ in range(300):
        # Of three stamps in pixels, each has another phase. The others lose their magic.
        kept = rng.randrange(3)
        data = bytes(32 * kept) + three[32 * kept :][:32] + bytes(64 - 32 * kept)
        if pixels := rng.choice([None, (b"\0", False), (b"\x9a", True), (b"", True)]):
            data = builders.as_pixels(data, padding=pixels[0], swapped=pixels[1])
        data = data.lstrip(b"\0")
        edge = rng.choice([2, 18, 146, 402]) * 1024
        memory = bytes(edge - rng.randrange(16)) + b"\x9a" * rng.randrange(6) + data + bytes(8)
        StampMatcher().match(Window(0, memoryview(memory), 0, len(memory)), tally := Tally())
        assert [hits["count"].tolist() for hits in tally.hits] == [[1]]
