"""The scenarios of Tails' memory erasure tests, with no survivor allowed."""

from dataclasses import replace

from memaudit.lab.audit import boot
from memaudit.lab.guest import Guest
from memaudit.lab.studies.counting import (
    CRYPTSETUP,
    PACKAGES,
    left_of,
    scan_ram,
    seed,
    seed_file,
)
from memaudit.lab.studies.study import Conditions, Rows, Study
from memaudit.render.study import Findings, Measurement
from memaudit.units import MIB

_SIZE = "32MiB"
_CONTROL = "defaults"
_SETTINGS = {_CONTROL: "", "init_on_free": "init_on_free=1", "page_poison": "page_poison=1"}
_UNMOUNT = "umount /mnt"
_FILE_SYSTEMS = {
    "tmpfs": ("mount -t tmpfs tmpfs /mnt", _UNMOUNT),
    "vfat": ("mkfs.vfat /dev/vdb; mount -t vfat /dev/vdb /mnt", _UNMOUNT),
    "luks": (
        f"echo key >key; {CRYPTSETUP} luksFormat -q --type luks1 --pbkdf-force-iterations 1000 "
        f"/dev/vdc key; {CRYPTSETUP} open --key-file key /dev/vdc luks;"
        "mkfs.ext4 -q -b 4096 /dev/mapper/luks; mount /dev/mapper/luks /mnt",
        f"{_UNMOUNT}; {CRYPTSETUP} close luks",
    ),
    "overlayfs": (
        "mkdir lower ram; mount -t tmpfs tmpfs ram; mkdir ram/upper ram/work;"
        "mount -t overlay -o lowerdir=lower,upperdir=ram/upper,workdir=ram/work overlay /mnt",
        f"{_UNMOUNT}; umount ram",
    ),
}
_ROWS = ("killed-process", *_FILE_SYSTEMS)


def _measure(setting: str, conditions: Conditions) -> Rows:
    spec = replace(
        conditions.spec, append=_SETTINGS[setting], packages=PACKAGES, disks=[64 * MIB] * 2
    )
    with boot(spec) as guest:
        return {row: _scenario(guest, row) for row in conditions.rows or _ROWS}


def _scenario(guest: Guest, row: str) -> Measurement:
    if row not in _FILE_SYSTEMS:
        run = seed(guest, f"-c ram --crash --size {_SIZE}")
        return left_of(scan_ram(guest), run, "ram")
    set_up, take_down = _FILE_SYSTEMS[row]
    guest.output(f"set -e; {set_up}")
    run = seed_file(guest, "/mnt/stamps", _SIZE)
    before = left_of(scan_ram(guest, owners=False), run, "stdout")
    guest.output(f"set -e; {take_down}")
    if not before.value:
        return Measurement(None, note="the stamps were not in RAM to begin with")
    return left_of(scan_ram(guest), run, "stdout")


def _judge(findings: Findings) -> bool | None:
    erasing = (trial for trial in findings.trials if trial.setting != _CONTROL)
    survivors = [each.value for trial in erasing for each in trial.rows.values()]
    return all(each == 0 for each in survivors) if survivors else None


STUDY = Study(
    question="Does the kernel erase what a killed process or an unmounted file system held?",
    unit=f"Copies of stamps left in RAM. The pass mark is zero; {_CONTROL} is the control.",
    settings=tuple(_SETTINGS),
    rows=_ROWS,
    measure=_measure,
    judge=_judge,
)
