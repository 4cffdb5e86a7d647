"""One state of one guest's memory, as each real tool writes it. Part of its RAM is above 4 GiB."""

import gzip
import os
import struct
import subprocess

import pytest

from benchmarks.collectors import avml
from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.images import lime
from memaudit.images.opening import open_image
from memaudit.lab.debian import Archive
from memaudit.lab.root import in_guest
from tests import builders
from tests.images.containers import PAGE, for_makedumpfile

MIB = 1 << 20
SEEDED = 4 * MIB // 32
LIME = "insmod /lib/modules/*/updates/dkms/lime.ko timeout=0 path=/scratch/image"


def held(image, **options):
    """Where the planted file's pages are. A collector inside the guest adds copies elsewhere."""
    result = scan_image(Query(), image, **options)
    assert result.doubts == []
    return [
        (each.address, each.count, each.owner.offset)
        for each in result.findings
        if each.owner.path == "/dev/shm/planted"
    ]


@pytest.fixture(scope="module")
def guest(boot_for_module):
    hardware = ["-machine", "max-ram-below-4g=128M", "-device", "vmcoreinfo"]
    guest = boot_for_module(memory=384 * MIB, memory_file=True, lime=True, qemu_arguments=hardware)
    guest.output("modprobe qemu_fw_cfg; echo 0 >/proc/sys/vm/compaction_proactiveness")
    guest.output("memaudit seed -c stdout --size 4MiB >/dev/shm/planted")
    return guest


@pytest.fixture(scope="module")
def elf(guest):
    return guest.dump(guest.folder / "memory.elf")


@pytest.fixture(scope="module")
def truth(elf):
    places = held(elf)
    assert sum(count for _, count, _ in places) == SEEDED
    assert any(address > 1 << 32 for address, _, _ in places)
    return places


def test_kdump_from_qemu_and_from_makedumpfile(guest, elf, truth, tmp_path):
    for_makedumpfile(elf, tmp_path / "elf")
    guest.dump(tmp_path / "qemu", format="kdump-zlib")
    script = """
        makedumpfile -R plain <qemu
        makedumpfile -l -d1 elf lzo
        makedumpfile -F -l elf >flattened
        makedumpfile -l -d31 elf filtered
        makedumpfile -E elf rewritten
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    for name in ("qemu", "plain", "lzo", "flattened", "rewritten"):
        assert held(tmp_path / name) == truth
    assert "filtered" in scan_image(Query(owners=False), tmp_path / "filtered").doubts[0]


@pytest.mark.extended
def test_kdump_with_zstd(elf, truth, tmp_path):
    """Only a newer makedumpfile than Debian 12's writes it, so that runs on its own libraries."""
    needed = "libc6 libdw1t64 libelf1t64 liblzo2-2 libzstd1 zlib1g liblzma5 libbz2-1.0"
    Archive("sid").unpack(["makedumpfile", *needed.split()], tmp_path)
    libraries = tmp_path / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    arguments = ["-z", "-d1", for_makedumpfile(elf, tmp_path / "elf"), tmp_path / "zstd"]
    subprocess.run([*loader, tmp_path / "usr/bin/makedumpfile", *arguments], check=True)
    assert held(tmp_path / "zstd") == truth


def test_the_memory_file(guest, truth):
    assert held(guest.memory_file) == truth


def test_a_compressed_image_has_owners(elf, truth, tmp_path):
    subprocess.run(["zstd", "-q", "-1", elf, "-o", tmp_path / "image"], check=True)
    assert held(tmp_path / "image") == truth


def from_guest(guest, command):
    guest.output(
        f"rm -f image; {command}; rmmod lime; cp --sparse=always image /proc/iomem /shared"
    )
    return guest.shared / "image"


@pytest.mark.parametrize(
    "options",
    [
        "format=lime",
        "format=raw",
        pytest.param("format=lime compress=1", marks=pytest.mark.extended),
    ],
)
def test_lime(guest, truth, options):
    image = from_guest(guest, f"{LIME} {options}")
    assert held(image, iomem=guest.shared / "iomem" if "raw" in options else None) == truth
    assert doubts(image) == []
    if options == "format=lime":
        spoil_and_scan(image)


def doubts(image):
    return scan_image(Query(owners=False), image).doubts


def spoil_and_scan(image):
    """Either loss takes the kernel's VMCOREINFO with it."""
    with open_image(image) as source:
        last = source.ranges[-1]
    size = image.stat().st_size
    os.truncate(image, size - last.size + PAGE)
    os.truncate(image, size)
    assert "timeout=0" in doubts(image)[0]
    os.truncate(image, size - last.size - lime.HEADER.size)
    assert "lacks a part of RAM" in doubts(image)[0]


@pytest.mark.extended
def test_lime_padded(boot):
    """In a guest of its own, since padding up to 4 GiB takes too long under emulation."""
    guest = boot(memory=256 * MIB, lime=True)
    guest.output("echo 0 >/proc/sys/vm/compaction_proactiveness")
    guest.output("memaudit seed -c stdout --size 1MiB >/dev/shm/planted")
    truth = held(guest.dump(guest.folder / "memory.elf"))
    assert sum(count for _, count, _ in truth) == MIB // 32
    assert held(from_guest(guest, f"{LIME} format=padded")) == truth


@pytest.mark.extended
@pytest.mark.parametrize("options", ["", "--compress"])
def test_avml(guest, truth, options):
    assert held(from_guest(guest, f"{in_guest(avml())} acquire {options} image")) == truth


@pytest.mark.slow
def test_savevm_plain_and_as_libvirt_wraps_it(tmp_path):
    """The lab's shared folders forbid migration, so this machine has no operating system."""
    (tmp_path / "stamps").write_bytes(builders.stamps(999))
    command = (
        "qemu-system-x86_64 -nodefaults -display none -accel tcg -S -m 32 -monitor stdio "
        "-device loader,file=stamps,addr=0x1000123"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command.split(), cwd=tmp_path, **pipes) as qemu:
        qemu.stdin.write(b'migrate "exec:cat >saved; kill $PPID"\n')
        qemu.stdin.flush()
        qemu.wait(120)
    stream = (tmp_path / "saved").read_bytes()
    header = struct.pack("<16sIIII60x", b"LibvirtQemudSave", 2, 9, 0, 1) + b"<domain/>"
    (tmp_path / "wrapped").write_bytes(header + gzip.compress(stream, 1))
    for name in ("saved", "wrapped"):
        result = scan_image(Query(), tmp_path / name)
        assert [(each.address, each.count) for each in result.findings] == [(0x1000123, 999)]
        assert (result.doubts, result.coverage.ranges[0].size) == ([], 32 * MIB)
    (tmp_path / "cut").write_bytes(stream[:-2000])
    assert scan_image(Query(), tmp_path / "cut").doubts
    # With free page hinting, QEMU leaves out the very pages that were freed.
    (tmp_path / "hinted").write_bytes(stream.replace(struct.pack(">QB", 24 * MIB | 0x22, 0), b""))
    assert "leaves out" in scan_image(Query(), tmp_path / "hinted").doubts[0]
