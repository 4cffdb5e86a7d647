import json

import pytest

from memaudit.lab.studies.counting import CRYPTSETUP, PACKAGES
from memaudit.linux.mor import mor_state
from memaudit.linux.zeroing import work_out
from memaudit.render.advice import FOR_WEAKNESS
from memaudit.units import MIB

DEBIAN = """
CONFIG_INIT_ON_ALLOC_DEFAULT_ON=y
# CONFIG_INIT_ON_FREE_DEFAULT_ON is not set
CONFIG_PAGE_POISONING=y
"""
REPORT = "mem auto-init: stack:all(zero), heap alloc:off, heap free:on\n"
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
SWAP_OF_EACH_KIND = f"""
set -e
echo key >key
{CRYPTSETUP} luksFormat -q --type luks1 --pbkdf-force-iterations 1000 /dev/vdc key
{CRYPTSETUP} open --key-file key /dev/vdc lasting
{CRYPTSETUP} open --type plain --key-file /dev/urandom /dev/vdd throwaway
{CRYPTSETUP} open --type plain --key-file /bin/sh /dev/vde unlisted
echo 'throwaway /dev/vdd /dev/urandom swap' >/etc/crypttab
mkfs.ext4 -q /dev/mapper/lasting; mount /dev/mapper/lasting /mnt
dd if=/dev/zero of='/mnt/swap file' bs=1M count=1
modprobe zram; echo 8M >/sys/block/zram0/disksize
for area in /dev/vdb '/mnt/swap file' /dev/mapper/throwaway /dev/mapper/unlisted /dev/zram0; do
    mkswap "$area"; swapon "$area"
done
echo 1 >/sys/module/zswap/parameters/enabled
echo 1 >/sys/kernel/mm/ksm/run
echo '|/usr/lib/collector %p' >/proc/sys/kernel/core_pattern
"""


@pytest.mark.parametrize(
    ("command_line", "build", "log", "expected"),
    [
        ("quiet", DEBIAN, "", (False, True, False)),
        ("init_on_free=1 init_on_alloc=off", DEBIAN, "", (True, False, False)),
        ('init-on-free="Y"', DEBIAN, "", (True, True, False)),
        ("init_on_free=1 init_on_free=0 init_on_free=maybe", DEBIAN, "", (False, True, False)),
        ('note="a init_on_free=1" -- init_on_free=1', DEBIAN, "", (False, True, False)),
        ("init_on_free=1 page_poison=1", DEBIAN, "", (False, False, True)),
        ("init_on_free=1 page_poison=1", "", "", (True, False, False)),
        ("init_on_free=1 page_poison=1", None, "", (None, None, None)),
        ("quiet", "CONFIG_INIT_ON_FREE_DEFAULT_ON=y", "", (True, False, False)),
        ("quiet", None, "", (None, None, False)),
        ("quiet", None, REPORT, (True, False, False)),
    ],
)
def test_zeroing_as_it_is_in_effect(command_line, build, log, expected):
    assert work_out(command_line, build, log) == expected


def test_mor_states(tmp_path):
    assert mor_state(tmp_path / "absent") == "no UEFI"
    variables = tmp_path / "efivars"
    variables.mkdir()
    assert mor_state(tmp_path) == "unknown"
    (variables / "BootOrder-8be4df61-93ca-11d2-aa0d-00e098032b8c").touch()
    assert mor_state(tmp_path) == "not supported"
    mor = variables / "MemoryOverwriteRequestControl-e20939be-32d4-41be-a150-897f85d49829"
    for value, state in ((0x00, "not requested"), (0x10, "not requested"), (0x11, "requested")):
        mor.write_bytes(bytes([7, 0, 0, 0, value]))
        assert mor_state(tmp_path) == state


@pytest.mark.slow
def test_it_creates_no_state(memaudit, memaudit_home):
    done = memaudit("doctor")
    assert done.returncode == 0
    assert "init_on_free" in done.stdout
    assert not memaudit_home.exists()


def diagnose(guest, prefix=""):
    diagnosis = json.loads(guest.output(f"{prefix} memaudit doctor --json"))
    return diagnosis, {each["name"]: each for each in diagnosis["checks"]}


def test_every_weakness_is_named_without_root(boot):
    guest = boot(append="init_on_free=1 page_poison=1", packages=PACKAGES, disks=[16 * MIB] * 4)
    guest.output(SWAP_OF_EACH_KIND)
    diagnosis, checks = diagnose(guest, NOBODY)
    assert "sudo" in diagnosis["collectors"]["kcore"]
    assert diagnosis["channels"]["ram"] is None
    assert "DISPLAY" in diagnosis["channels"]["x11"]
    zeroing = [checks[name]["state"] for name in ("init_on_free", "init_on_alloc", "page_poison")]
    assert zeroing == ["off", "off", "on"]
    swap = [each for each in diagnosis["checks"] if each["name"] == "swap"]
    assert [each["status"] for each in swap] == ["weak", "weak", "ok", "unknown"]
    assert swap[0]["state"] == "/dev/vdb: plain"
    assert swap[1]["state"].startswith("/mnt/swap file: encrypted with a lasting key")
    weak = [each for each in diagnosis["checks"] if each["status"] == "weak"]
    assert all(each["retains"] for each in weak)
    assert {each["remedy"] for each in weak} - {None} == {r.text for r in FOR_WEAKNESS.values()}


@pytest.mark.extended
def test_its_own_advice_satisfies_it(boot):
    guest = boot(append="init_on_free=1 nohibernate lockdown=confidentiality", kernel="6.12")
    guest.output("echo '|/bin/false' >/proc/sys/kernel/core_pattern")
    diagnosis, checks = diagnose(guest)
    assert [name for name, each in checks.items() if each["status"] != "ok"] == ["MOR"]
    assert "lockdown" in diagnosis["collectors"]["kcore"]
