"""Files, swap and a VM on a kernel that zeroes nothing."""

import json
from collections import Counter

import pytest

from memaudit.units import MIB

CRYPTSETUP = "DM_DISABLE_UDEV=1 cryptsetup"
CRYPT_MODULES = "modprobe -a dm-crypt xts aesni-intel"


@pytest.fixture(scope="module")
def machine(machine_with):
    return machine_with(packages=["cryptsetup-bin"], disks=[32 * MIB] * 4)


def most(run, channel):
    return run["stamps"][channel] * 3 // 4


def test_plain_swap_keeps_stamps_after_swapoff(machine):
    machine.output("mkswap /dev/vdb && swapon /dev/vdb")
    run = machine.seed("swap --size 4MiB")
    machine.output("swapoff /dev/vdb")
    result = machine.scan(run, image=machine.guest.disks[1])
    assert result["needles"][0]["distinct"] == run["stamps"]["swap"]
    assert {each["kind"] for each in result["owners"]} == {"swap"}


def test_encrypted_swap_shows_none_on_disk(machine):
    machine.output(
        f"{CRYPT_MODULES} && {CRYPTSETUP} open --type plain --cipher aes-xts-plain64 "
        "--key-file /dev/urandom /dev/vdc swap && "
        "mkswap /dev/mapper/swap && swapon /dev/mapper/swap"
    )
    run = machine.seed("swap --size 4MiB")
    machine.output("swapoff /dev/mapper/swap && cp /dev/mapper/swap /shared/decrypted")
    assert machine.copies(run, image=machine.guest.shared / "decrypted") == run["stamps"]
    assert machine.copies(run, image=machine.guest.disks[2]) == {}


def test_a_file_stays_in_ram_but_not_on_disk_even_after_a_crash(machine):
    disk = machine.guest.disks[3]
    machine.output("mkfs.ext4 -q -b 4096 /dev/vdd && mkdir 'a, b' && mount /dev/vdd 'a, b'")
    with machine.holding("-c file -c tmpfs --size 4MiB --folder 'a, b' --crash") as run:
        assert machine.copies(run, image=disk) == {"file": run["stamps"]["file"]}
    left = machine.copies(run)
    assert left["file"] > most(run, "file")
    assert left["tmpfs"] > most(run, "tmpfs")
    assert machine.output("sync; ls -A 'a, b'; ls -A /dev/shm") == "lost+found\n"
    assert machine.copies(run, image=disk) == {}


def test_a_file_on_luks_is_in_the_clear_in_ram_alone(machine):
    machine.output(
        f"{CRYPT_MODULES} && echo secret >key && mkdir luks && "
        f"{CRYPTSETUP} luksFormat -q --type luks1 --pbkdf-force-iterations 1000 /dev/vde key && "
        f"{CRYPTSETUP} open --key-file key /dev/vde luks && "
        "mkfs.ext4 -q -b 4096 /dev/mapper/luks && mount /dev/mapper/luks luks"
    )
    with machine.holding("-c file --size 4MiB --folder luks") as run:
        assert machine.copies(run, image=machine.guest.disks[4]) == {}
    assert machine.copies(run)["file"] > most(run, "file")


def test_a_file_on_overlayfs_stays_in_ram(machine):
    assert machine.output("stat -fc %T /var/tmp") == "overlayfs\n"
    run = machine.seed("-c file --size 4MiB")
    assert machine.copies(run)["file"] > most(run, "file")


def test_the_host_keeps_a_vms_stamps_after_its_shutdown(machine):
    with machine.holding("-c vm --size 2MiB --folder /scratch") as run:
        assert machine.run("grep -q qemu /proc/[0-9]*/comm").status == 1
        result = machine.scan(run)
    held = Counter()
    for owner in result["owners"]:
        held[owner["kind"]] += owner["count"]
    assert held["file"] == run["stamps"]["vm"]
    # More than the guest's RAM alone could have left: its video memory too.
    assert held["free"] > run["stamps"]["vm"]
    assert machine.copies(run)["vm"] > run["stamps"]["vm"]


def test_a_plan_skips_what_is_optional_and_missing(machine):
    run = machine.seed("desktop --size 64KiB")
    assert {each["channel"] for each in run["skipped"]} == {"x11", "wayland", "pulse"}
    record = json.loads(machine.output(f"cat /var/lib/memaudit/runs/{run['run']}.json"))
    assert (record["channels"], record["skipped"]) == (run["channels"], run["skipped"])
