"""Seeding in a guest, and counting from outside it, which disturbs nothing."""

from collections import Counter
from pathlib import Path

import msgspec

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.errors import MemauditError
from memaudit.lab.guest import Guest
from memaudit.render.study import Measurement
from memaudit.result import OwnerTotal, Result
from memaudit.runs import Run

PACKAGES = (
    "xvfb", "xserver-xephyr", "weston", "pulseaudio", "pulseaudio-utils", "cryptsetup-bin",
    "dosfstools",
)  # fmt: skip
"""One list for all studies, so that it is fetched once."""
PATIENCE = 1800.0
"""Seconds for one step in a guest."""
SLAB_HOLES = "slab holes"
KSM_FOLDER = "/sys/kernel/mm/ksm"
DROP_CACHES = "sync; echo 3 >/proc/sys/vm/drop_caches"
CRYPTSETUP = "modprobe -a dm-crypt xts aesni-intel; DM_DISABLE_UDEV=1 cryptsetup"


def seed(guest: Guest, arguments: str, before: str = "") -> Run:
    return parse_run(guest.output(f"{before} memaudit seed --json {arguments}", timeout=PATIENCE))


def seed_file(guest: Guest, path: str, size: str) -> Run:
    command = f"memaudit seed --json -c stdout --size {size} 2>&1 >{path} && sync"
    return parse_run(guest.output(command, timeout=PATIENCE))


def parse_run(text: str) -> Run:
    return msgspec.json.decode(text, type=Run)


def scan_ram(guest: Guest, *, owners: bool = True) -> Result:
    return scan_whole(guest.dump(guest.folder / "dump"), owners=owners)


def scan_whole(image: Path, *, owners: bool = False) -> Result:
    result = scan_image(Query(owners=owners), image)
    if result.doubts:
        raise MemauditError(f"a guest's image was not read in full: {result.doubts[0]}")
    return result


def left_of(result: Result, run: Run, channel: str) -> Measurement:
    """Finding none means nothing unless the stamps were delivered."""
    seeding = next((each for each in run.channels if each.channel == channel), None)
    if seeding is None:
        reason = next(each.reason for each in run.skipped if each.channel == channel)
        return Measurement(None, note=f"not seeded ({reason})")
    name = f"{run.run}/{channel}"
    copies = sum(each.copies for each in result.needles if each.name == name)
    if not (copies or seeding.proof):
        return Measurement(None, seeding.stamps, note="delivery not proven")
    owners: Counter[str] = Counter()
    for owner in result.owners:
        if owner.needle == name:
            owners[_holder(owner)] += owner.count
    return Measurement(copies, seeding.stamps, dict(owners.most_common()))


def _holder(owner: OwnerTotal) -> str:
    """A name that is the same in every guest."""
    if owner.kind == "slab" and owner.allocated is False:
        return SLAB_HOLES
    return owner.process if owner.kind == "process" and owner.process else owner.kind
