"""A live scan reads what the kernel really wrote to swap, and says when it cannot."""

import pytest

from tests.builders import result_of

SEED = "memaudit seed -c swap --size 1MiB --json"


@pytest.fixture(scope="module")
def guest(boot_for_module):
    return boot_for_module(memory=256 << 20, append="init_on_free=1")


def in_swap(result):
    return {each["label"]: each["count"] for each in result["owners"] if each["kind"] == "swap"}


def test_a_preallocated_file_is_read_on_its_device(guest):
    guest.output("fallocate -l 16M 'my swap' && chmod 600 my* && mkswap my* && swapon my*")
    (channel,) = result_of(guest.run(SEED), 0)["channels"]
    live = result_of(guest.run("memaudit scan --json"), 1)
    assert in_swap(live) == {"swap on /scratch/my swap": channel["stamps"]}
    guest.output("swapoff my*")
    # Through the file system it reads as zeros.
    assert result_of(guest.run("tail -c +4097 my* | memaudit scan - --json"), 0)["needles"] == []
    assert in_swap(result_of(guest.run("memaudit scan my* --json"), 1))


@pytest.mark.extended
@pytest.mark.parametrize(
    "making",
    [
        "mkfs.ext4 -q /dev/vdb; mount -o data=journal /dev/vdb /mnt; head -c 16M /dev/zero >/mnt/s",
        "mkfs.xfs -q /dev/vdb; mount /dev/vdb /mnt; fallocate -l 16M /mnt/s",
        # The first file pushes the second across chunks.
        "mkfs.btrfs -q /dev/vdb; mount /dev/vdb /mnt; chattr +C /mnt; fallocate -l 3M /mnt/first; "
        "fallocate -l 100M /mnt/s",
    ],
    ids=["journalled ext4", "XFS", "Btrfs"],
)
def test_a_file_is_read_as_swap_wrote_it_on_each_file_system(boot, making):
    packages = ["btrfs-progs", "xfsprogs"]
    guest = boot(append="init_on_free=1", disks=[320 << 20], packages=packages)
    guest.output(f"set -e; modprobe -a btrfs xfs; {making}; mkswap /mnt/s; swapon /mnt/s")
    assert "/mnt/s" in result_of(guest.run("memaudit scan --json"), 0)["coverage"]["scope"]
    (channel,) = result_of(guest.run("memaudit seed -c swap --size 12MiB --json"), 0)["channels"]
    live = result_of(guest.run("memaudit scan --json"), 1)
    assert in_swap(live) == {"swap on /mnt/s": channel["stamps"]}


HOLD_IN_SWAP = """
import mmap, signal
from memaudit import stamp
memory = mmap.mmap(-1, 64 * 4096, flags=mmap.MAP_PRIVATE)
for page in range(64):
    stamp.fill(memoryview(memory)[page * 4096 :][:32], stamp.Series("0badcafe", "swap"), page)
memory.madvise(21)
print("out", flush=True)
signal.pause()
"""


@pytest.mark.parametrize("store", ["zram", "zswap"])
def test_compressed_swap(guest, store):
    guest.output("modprobe zram; echo 16M >/sys/block/zram0/disksize; mkswap /dev/zram0")
    guest.output(f"echo {int(store == 'zswap')} >/sys/module/zswap/parameters/enabled")
    guest.output("swapon /dev/zram0")
    holder = guest.spawn(["python3", "-c", HOLD_IN_SWAP])
    holder.wait_for_output("out")
    done = guest.run("memaudit scan --json --no-owners --run 0badcafe").check(1, 3)
    holder.kill()
    guest.output("swapoff /dev/zram0; echo 1 >/sys/block/zram0/reset")
    result = result_of(done, done.status)
    assert any("zswap" in doubt for doubt in result["doubts"]) == (store == "zswap")
    if store == "zram":
        assert [needle["distinct"] for needle in result["needles"]] == [64]
        assert sum(finding["address"] < 16 << 20 for finding in result["findings"]) >= 64
