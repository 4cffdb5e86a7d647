"""The collectors that read the machine itself, in one guest. The tests build on one another."""

import json
import shlex
import signal
import time

import pytest

from memaudit.linux.iomem import parse_ram, whole_pages
from memaudit.ranges import PAGE_SIZE, total_size
from memaudit.units import MIB

ONCE_LIME_IS_LOADED = "until [ -e /sys/module/lime ]; do sleep 0.1; done;"
RESERVED = 0x8000000
HIDE_PAGES = """
import ctypes, mmap, os, struct, sys, time

def physical(page):
    page[:4] = b"used"
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    word = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), 8, address // 4096 * 8)
    return (struct.unpack("Q", word)[0] & (1 << 55) - 1) * 4096

memfd_secret, MADV_HWPOISON = 447, 100
descriptor = ctypes.CDLL(None).syscall(memfd_secret, 0)
os.ftruncate(descriptor, 4096)
secret, poisoned = mmap.mmap(descriptor, 4096), mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
addresses = physical(secret), physical(poisoned)
poisoned.madvise(MADV_HWPOISON)
print(*addresses, "hidden", flush=True)
time.sleep(900)
"""


@pytest.fixture(scope="module")
def guest(boot_for_module):
    return boot_for_module(
        memory=288 * MIB,
        lime=True,
        append=f"memmap=1M${RESERVED:#x} secretmem.enable=1",
        qemu_arguments=["-device", "virtio-balloon-pci"],
    )


def scan(guest, options=""):
    return json.loads(
        guest.run(f"memaudit scan --json --no-owners {options}").check(0, 1, 3).stdout
    )


def refusal(guest, command):
    outcome = guest.run(command)
    assert (outcome.status, outcome.stderr.count("\n")) == (2, 1), outcome
    return outcome.stderr


def test_an_ordinary_machine_is_read_once_in_full_and_is_clean(guest):
    result = scan(guest)
    ram = whole_pages(parse_ram(guest.output("cat /proc/iomem")))
    assert (result["verdict"], result["origin"]["format"]) == ("clean", "kcore")
    assert result["coverage"]["scanned_bytes"] == total_size(ram)
    assert 0 < result["origin"]["footprint_bytes"] < 64 * MIB
    assert guest.output("cat /proc/sys/kernel/tainted") == "0\n"


def test_lime_and_kcore_agree_with_a_dump_from_outside(guest, memaudit, tmp_path):
    def count(image):
        [needle] = json.loads(memaudit("scan", "--json", "--no-owners", image).stdout)["needles"]
        return needle

    # The libraries are cached first: here they would take a tenth of the stamps' pages.
    guest.output("python -c 'import memaudit.capture.lime, memaudit.capture.writer'")
    guest.output("memaudit capture --help; memaudit seed --size 48MiB")
    before = count(guest.dump(tmp_path / "before.elf"))
    assert before["distinct"] > 1_400_000
    guest.output("memaudit capture --via lime a.lime")
    assert "lime" not in guest.output("cat /proc/modules")
    cached = guest.output("fincore --bytes --noheadings --output RES a.lime")
    assert int(cached) <= PAGE_SIZE
    [live] = scan(guest)["needles"]
    guest.output("dd if=a.lime of=/shared/a.lime bs=1M iflag=direct")
    for seen in (count(guest.shared / "a.lime"), live):
        assert 0.9 * before["distinct"] <= seen["distinct"] <= before["distinct"]
        assert seen["copies"] - seen["distinct"] < 0.001 * seen["distinct"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_capture_unloads_lime_and_leaves_no_file(guest, ending):
    guest.output("mkdir -p empty")
    job = guest.spawn(["memaudit", "capture", "--via", "lime", "empty/a.lime"])
    guest.output(f"{ONCE_LIME_IS_LOADED} kill -{ending.value} -{job.pid}", timeout=120)
    assert job.wait().status == (2 if ending == signal.SIGINT else 128 + ending)
    if ending == signal.SIGKILL:
        guest.output("while [ -e /sys/module/lime ]; do sleep 0.1; done", timeout=60)
    assert guest.run("ls -A empty /sys/module/lime").stdout == "empty:\n"


def test_lime_is_unloaded_when_its_guard_is_signalled_too_as_in_a_unit(guest):
    job = guest.spawn(["memaudit", "scan", "--via", "lime"])
    everyone = f"{job.pid} $(cat /proc/{job.pid}/task/*/children)"
    guest.output(f"{ONCE_LIME_IS_LOADED} kill {everyone}", timeout=120)
    assert job.wait().status == 2
    assert "lime" not in guest.output("cat /proc/modules")


def test_a_destination_in_ram_or_without_room_is_refused(guest):
    assert "is in RAM (tmpfs)" in refusal(guest, "memaudit capture /dev/shm/a.lime")
    guest.output("truncate -s 8M small; mkfs.ext4 -q small; modprobe loop; mount small /mnt")
    assert "make room" in refusal(guest, "memaudit capture /mnt/a.lime")


def test_devmem_reads_a_reserved_range_and_calls_the_rest_a_gap(guest):
    guest.output("memaudit seed -c stdout --size 64KiB >stamps")
    guest.output(f"dd if=stamps of=/dev/mem bs=4096 seek={RESERVED // 4096}")
    result = scan(guest, "--via devmem")
    assert [each["copies"] for each in result["needles"] if each["copies"]] == [2048]
    assert result["findings"][0]["address"] == RESERVED
    assert result["coverage"]["scanned_bytes"] == MIB
    assert {gap["reason"] for gap in result["coverage"]["gaps"]} == {"withheld by STRICT_DEVMEM"}


def test_pages_that_kcore_would_pass_off_as_zeros_are_gaps(guest):
    job = guest.spawn(["python", "-c", HIDE_PAGES])
    job.wait_for_output("hidden")
    secret, poisoned = map(int, job.stdout.split()[:2])
    guest.output("modprobe virtio_balloon")
    guest.qmp("balloon", {"value": 280 * MIB})
    deadline = time.monotonic() + 60
    while guest.qmp("query-balloon")["actual"] > 280 * MIB:
        assert time.monotonic() < deadline
        guest.output("sleep 0.1")
    coverage = scan(guest)["coverage"]
    holder = f"process {job.pid} has memory that is hidden"
    assert holder in refusal(guest, "memaudit capture --via lime b.lime")
    job.kill()

    def pages(word):
        gaps = [gap for gap in coverage["gaps"] if word in gap["reason"]]
        return [page for gap in gaps for page in range(gap["start"], gap["end"], PAGE_SIZE)]

    assert (pages("memfd_secret"), pages("poisoned")) == ([secret], [poisoned])
    assert len(pages("ballooned")) * PAGE_SIZE == 8 * MIB
    ram = whole_pages(parse_ram(guest.output("cat /proc/iomem")))
    assert coverage["scanned_bytes"] == total_size(ram) - 8 * MIB - 2 * PAGE_SIZE


def test_a_container_is_told_why_it_cannot_look(guest):
    command = "setpriv --bounding-set -sys_rawio,-sys_module memaudit capture b.lime"
    assert "as in a container" in refusal(guest, command)


def test_lockdown_leaves_kcore_until_it_reaches_confidentiality(guest):
    probe = (
        "import json, os; from memaudit.capture.collectors import probe_collectors as probe\n"
        "print(json.dumps(dict(probe()))); os.setuid(1); print(json.dumps(dict(probe())))"
    )
    guest.output("echo integrity >/sys/kernel/security/lockdown")
    root, user = map(json.loads, guest.output(f"python -c {shlex.quote(probe)}").splitlines())
    assert "unsigned" in root["lime"]
    assert "lockdown (integrity)" in root["devmem"]
    assert set(user.values()) == {"not root: run it with sudo"}
    assert scan(guest)["coverage"]["scanned_bytes"] > 250 * MIB
    guest.output("echo confidentiality >/sys/kernel/security/lockdown")
    assert "kcore: lockdown (confidentiality)" in refusal(guest, "memaudit capture b.lime")


@pytest.mark.extended
def test_lime_is_built_from_the_headers_when_there_is_no_module(boot):
    bare = boot()
    assert "install linux-headers-" in refusal(bare, "memaudit capture --via lime a.lime")
    bare.stop()
    builder = boot(packages=["lime-forensics-dkms", f"linux-headers-{bare.kernel.release}"])
    builder.output("ln -s /usr/src/linux-headers-$(uname -r) /lib/modules/$(uname -r)/build")
    assert scan(builder, "--via lime")["verdict"] == "clean"
    builder.output("test -s /var/lib/memaudit/lime/$(uname -r)/lime.ko")


@pytest.mark.extended
def test_a_kernel_told_to_unmap_freed_pages_is_never_clean(boot):
    guest = boot(memory=288 * MIB, lime=True, append="debug_pagealloc=on")
    assert "could crash" in refusal(guest, "memaudit scan --via lime")
    result = scan(guest)
    assert result["verdict"] == "inconclusive"
    assert "debug_pagealloc" in result["doubts"][0]


@pytest.mark.extended
@pytest.mark.parametrize("kernel", ["6.1", "7.2"])
def test_offline_memory_is_a_gap(boot, kernel):
    guest = boot(kernel=kernel, memory=1024 * MIB, append="movablecore=384M")
    assert scan(guest)["verdict"] == "clean"
    guest.output("echo offline >/sys/devices/system/memory/memory6/state")
    gaps = scan(guest)["coverage"]["gaps"]
    assert gaps == [{"start": 768 * MIB, "end": 896 * MIB, "reason": "offline memory"}]


@pytest.mark.extended
@pytest.mark.parametrize("at_boot", [True, False])
def test_freed_objects_that_kfence_hides_are_gaps(boot, at_boot):
    guest = boot(kernel="6.12", lime=True, append=f"kfence.sample_interval={int(at_boot)}")
    if not at_boot:
        assert scan(guest)["verdict"] == "clean"
    guest.output(f"echo {int(not at_boot)} >/sys/module/kfence/parameters/sample_interval")
    result = scan(guest)
    assert result["verdict"] == "inconclusive"
    assert all("KFENCE" in gap["reason"] for gap in result["coverage"]["gaps"])
    assert sum(gap["end"] - gap["start"] for gap in result["coverage"]["gaps"]) <= MIB
    guest.output("echo 1 >/proc/sys/kernel/panic_on_warn")
    assert "KFENCE" in refusal(guest, "memaudit scan --via lime")
