"""Formats and their faults, on small files made from the specifications."""

import gzip
import lzma
import random
import struct
import subprocess

import pytest

import memaudit
from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.images import decoded
from memaudit.images.flat import MACHINES
from memaudit.images.opening import open_image
from tests import builders
from tests.images.containers import CONTAINERS, flattened, kdump, swap_area, vmware_state, zstd

MIB = 1 << 20
HIGH = 1 << 32
STAMPS = builders.stamps(64)
PLANTED = [(HIGH + 4000, 64)]

every_container = pytest.mark.parametrize("name", CONTAINERS)


def memory(contents):
    """Two ranges, the second with `contents` across a page's edge."""
    noise = random.Random(3).randbytes
    return [(0x1000, noise(0x8000)), (HIGH, noise(4000) + contents.ljust(0x10000 - 4000, b"."))]


def with_note(name, *ranges, **options):
    note = struct.pack("<III12s", 12, 0, 0, name)
    core = bytearray(builders.elf_core((0, note), *ranges, **options))
    struct.pack_into("<I", core, 64, 4)
    return bytes(core)


def places(result):
    return [(finding.address, finding.count) for finding in result.findings]


@every_container
def test_gives_the_planted_address_and_is_clean_without_it(scan, name):
    found = scan(CONTAINERS[name](*memory(STAMPS)))
    assert (places(found), found.doubts) == (PLANTED, [])
    assert (found.origin.format, found.coverage.scanned_bytes) == (name.split()[0], 0x18000)
    assert scan(CONTAINERS[name](*memory(b""))).verdict == "clean"


@every_container
def test_is_never_clean_when_cut_short(scan, name):
    whole = CONTAINERS[name](*memory(b""))
    rng = random.Random(name)
    for size in (20, len(whole) - 1, *rng.sample(range(20, len(whole)), 6)):
        assert scan(whole[:size]).verdict == "inconclusive", size


@every_container
def test_random_damage_never_hides_the_stamps_in_silence(scan, name):
    rng = random.Random(name)
    whole = CONTAINERS[name](*memory(STAMPS))
    for _ in range(10):
        damaged = bytearray(whole)
        for _ in range(3):
            position = rng.randrange(16, rng.choice([64, 500, len(whole)]))
            damaged[position] = rng.choice([0, 255, rng.randrange(256)])
        assert scan(damaged).verdict in ("found", "inconclusive")


@pytest.mark.parametrize("name", ["lime", "elf", "avml", "kdump", "kdump flattened", "lime+zstd"])
def test_reads_a_pipe(tmp_path, name):
    (tmp_path / "image").write_bytes(CONTAINERS[name](*memory(STAMPS)))
    with subprocess.Popen(["cat", tmp_path / "image"], stdout=subprocess.PIPE) as cat:
        result = memaudit.scan(f"/dev/fd/{cat.stdout.fileno()}")
    assert (places(result), result.doubts) == (PLANTED, [])


def test_what_comes_before_a_cut_is_still_counted(scan):
    whole = builders.lime((0, STAMPS + random.Random(1).randbytes(MIB)))
    for data in (whole, gzip.compress(whole, 1), lzma.compress(whole, preset=0), zstd(whole)):
        assert places(scan(data[: len(data) // 2])) == [(0, 64)]


@pytest.mark.parametrize(
    ("data", "doubt"),
    [
        (b"", "no memory"),
        (builders.lime((0, bytes(8192)))[:-100] + builders.lime((MIB, bytes(8192))), "header"),
        (builders.elf_core((0, bytes(4096)), missing=4096), "left out"),
        (builders.elf_core((0, bytes(4096)), flags=1), "incomplete"),
        (builders.elf_core((0, bytes(8192))) * 2, "more data"),
        (kdump((0, bytes(4096)), level=31), "filtered"),
        (lzma.compress(bytes(99)) + b"trailing data here", "decoded"),
        (b"\x04\x22\x4d\x18" + bytes(99), "not supported"),
        (b"070701" + b"0" * 104, "archive"),
        (b"!<arch>\n" + bytes(99), "archive"),
        (b"LUKS\xba\xbe" + bytes(99), "encrypted"),
        (bytes(4086) + b"S1SUSPEND\0", "hibernation"),
        (bytes(4086) + b"ULSUSPEND\0", "hibernation"),
        (with_note(b"ERASEINFO", (4096, bytes(4096))), "erased"),
        (flattened(builders.elf_core((0, bytes(4096)))), "makedumpfile -R"),
        (b"QEVM\0\0\0\3" + bytes(9000), "savevm"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_is_never_clean_with_a_part_unread(scan, data, doubt):
    result = scan(data)
    assert result.verdict == "inconclusive"
    assert doubt in " ".join(result.doubts)


def test_bytes_after_a_misplaced_header_are_scanned(scan):
    data = builders.lime((0, bytes(8192)))[:-100] + builders.lime((MIB, bytes(999) + STAMPS))
    assert scan(data).needles[0].copies == 64


def test_iomem_places_a_raw_image_and_finds_a_missing_range(scan, tmp_path):
    iomem = tmp_path / "iomem"
    lines = "\ufeff00001000-00008fff : System RAM\r\n100000000-10000ffff : System RAM\r\n"
    iomem.write_bytes(lines.encode())
    raw = b"".join(data for _, data in memory(STAMPS))
    assert places(scan(raw, iomem=iomem)) == PLANTED
    cut_between_ranges = builders.lime(memory(b"")[0])
    assert scan(cut_between_ranges, iomem=iomem).verdict == "inconclusive"


def test_a_named_machine_places_a_memory_file(scan):
    assert places(scan(STAMPS, machine="ARM64-virt")) == [(0x40000000, 64)]


@pytest.mark.parametrize(
    ("machine", "low_size"), [("firecracker", 0xC0000000), ("firecracker-1.12", 0xD0000000)]
)
def test_firecrackers_memory_skips_the_pci_hole(tmp_path, machine, low_size):
    with (tmp_path / "memory").open("wb") as file:
        file.truncate(low_size + 64 * MIB)
        file.seek(low_size + 4000)
        file.write(STAMPS)
    assert places(scan_image(Query(), tmp_path / "memory", machine=machine)) == PLANTED


def test_a_large_firecracker_guest_has_a_second_hole(tmp_path):
    with (tmp_path / "memory").open("wb") as file:
        file.truncate(300 << 30)
    with open_image(tmp_path / "memory", machine=MACHINES["firecracker"]) as image:
        gibibytes = [(each.start >> 30, each.end >> 30) for each in image.ranges]
    assert gibibytes == [(0, 3), (4, 256), (512, 557)]


@pytest.mark.parametrize(("name", "verdict"), [(b"VBCORE", "clean"), (b"OTHER!", "inconclusive")])
def test_virtualboxs_device_memory_is_no_gap(scan, name, verdict):
    assert scan(with_note(name, (4096, bytes(4096)), (HIGH, b""), missing=4096)).verdict == verdict


@pytest.mark.parametrize("pack", [bytes, zstd])
def test_memory_that_no_segment_lists_is_scanned(scan, pack):
    """As QEMU writes with `paging`. A device's segment then has the offset -1."""
    pages = [(0, bytes(4096)), (4096, STAMPS * 2), (8192, bytes(4096))]
    core = bytearray(builders.elf_core(*pages))
    struct.pack_into("<q16xQQ", core, 64 + 56 + 8, -1, 0, 0)
    assert scan(pack(core)).needles[0].copies == 128


@pytest.mark.parametrize("pack", [bytes, zstd])
def test_all_that_follows_an_elf_core_is_scanned(scan, pack):
    assert scan(pack(builders.elf_core((0, bytes(4096))) + STAMPS * 3)).needles[0].copies == 192


def test_a_vmem_is_placed_by_the_state_file_beside_it(tmp_path):
    (tmp_path / "guest.vmsn").write_bytes(vmware_state(*memory(STAMPS)))
    (tmp_path / "guest.vmem").write_bytes(b"".join(data for _, data in memory(STAMPS)))
    assert places(memaudit.scan(tmp_path / "guest.vmem")) == PLANTED
    assert memaudit.scan(tmp_path / "guest.vmsn").verdict == "inconclusive"


def test_a_swap_file_names_its_slots(scan):
    whole = swap_area(bytes(4096) + STAMPS * 2)
    for data in (whole, zstd(whole)):
        (finding,) = scan(data).findings
        assert (finding.owner.kind, finding.owner.offset) == ("swap", 8192)
    assert scan(whole[:8192]).verdict == "inconclusive"


def test_a_compressed_image_is_read_in_any_order_with_a_small_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "_PACKED_BUDGET", MIB)
    monkeypatch.setattr(decoded, "_RECENT_CHUNKS", 40)
    rng = random.Random(5)
    data = rng.randbytes(6 * MIB) + bytes(MIB) + STAMPS * 999
    (tmp_path / "image").write_bytes(zstd(builders.lime((4096, data))))
    with open_image(tmp_path / "image") as source:
        blocks = source.read_pass(memoryview(bytearray(MIB)))
        assert sum(block.size for block in blocks) == len(data)
        for offset in rng.sample(range(len(data) - 70_000), 30):
            assert source.read(4096 + offset, 70_000) == data[offset : offset + 70_000]


def test_a_sparse_file_is_read_whole(tmp_path):
    with (tmp_path / "image").open("wb") as image:
        image.truncate(512 * MIB)
        image.seek(128 * MIB - 16)
        image.write(STAMPS)
    result = memaudit.scan(tmp_path / "image")
    assert (places(result), result.coverage.scanned_bytes) == ([(128 * MIB - 16, 64)], 512 * MIB)


@pytest.mark.slow
def test_a_core_of_a_process_names_it(tmp_path):
    secret = "Zq3kP0vN8xWb1LmT"
    with subprocess.Popen(["sleep", "60"], env={"KEY": secret}) as holder:
        try:
            subprocess.run(["gcore", "-o", tmp_path / "core", str(holder.pid)], check=True)
        finally:
            holder.kill()
    (finding,) = memaudit.scan(tmp_path / f"core.{holder.pid}", secrets=secret).findings
    assert (finding.owner.process, finding.owner.pids) == ("sleep", (holder.pid,))
    assert finding.address == finding.owner.virtual_address > 1 << 40
