"""The rest of the `remedies` study: the other features that `doctor` warns of, on and off."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.lab.agent import Job
from memaudit.lab.audit import boot
from memaudit.lab.guest import Guest
from memaudit.lab.studies.counting import KSM_FOLDER, PATIENCE, left_of, parse_run, scan_whole, seed
from memaudit.lab.studies.study import Conditions, Rows
from memaudit.render.study import Measurement
from memaudit.runs import Run
from memaudit.units import MIB

SETTINGS = {
    "exposed": "zswap.enabled=1",
    "hardened": "zswap.enabled=0 nohibernate lockdown=confidentiality",
}

_TWINS = """
import mmap, signal
memory = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
memory.write(b"twin" * (1 << 18))
memory.madvise(mmap.MADV_MERGEABLE)
print("ready", flush=True)
signal.pause()
"""


def _holding(guest: Guest, channel: str, before: str = "") -> tuple[Job, Run]:
    job = guest.spawn(f"{before} exec memaudit seed --json -c {channel} --size 1MiB --hold 1h")
    job.wait_for_output("Holding", PATIENCE)
    return job, parse_run(job.stdout)


def _core_dump(guest: Guest, hardened: bool) -> Measurement:
    if hardened:
        guest.output("echo '|/bin/false' >/proc/sys/kernel/core_pattern")
    job, run = _holding(guest, "heap", "ulimit -c unlimited;")
    pid = re.findall(r"pid (\d+)", job.stderr)[0]
    guest.output(f"kill -SEGV {pid}; until grep -q zombie /proc/{pid}/status; do sleep 0.3; done")
    job.kill()
    # With a page in front, there is something to scan even if there is no core.
    guest.output("(head -c 4096 /dev/zero; cat core 2>/dev/null || true) >/shared/core")
    return left_of(scan_whole(guest.shared / "core"), run, "heap")


def _kcore(guest: Guest, hardened: bool) -> Measurement:
    run = seed(guest, "--size 32MiB")
    scan = guest.run(f"memaudit scan --json --no-owners --run {run.run}", timeout=PATIENCE)
    is_refused = scan.status == 2 and "lockdown" in scan.stderr
    copies = 0 if is_refused else json.loads(scan.check(0, 1).stdout)["needles"][0]["copies"]
    return Measurement(copies, run.channels[0].stamps)


def _ksm(guest: Guest, hardened: bool) -> Measurement:
    job = guest.spawn(["python3", "-c", _TWINS])
    job.wait_for_output("ready")
    guest.output(
        f"cd {KSM_FOLDER}; echo 1 >run; until [ $(cat full_scans) -gt 3 ]; do sleep 0.2; done"
    )
    if hardened:
        guest.output(f"echo 2 >{KSM_FOLDER}/run")
    merged = int(guest.output(f"cat {KSM_FOLDER}/pages_sharing"))
    job.kill()
    return Measurement(merged)


def _zram(guest: Guest, hardened: bool) -> Measurement:
    guest.output("echo 0 >/sys/module/zswap/parameters/enabled")  # It would take the pages first.
    guest.output(
        "modprobe zram; echo 32M >/sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0"
    )
    job, _ = _holding(guest, "swap")
    if hardened:
        guest.output("swapoff /dev/zram0")
    # The first page is the swap header.
    pages = int(guest.output("cat /sys/block/zram0/mm_stat").split()[0]) // 4096 - 1
    job.kill()
    guest.run("swapoff /dev/zram0")
    return Measurement(pages)


def _zswap(guest: Guest, hardened: bool) -> Measurement:
    guest.output("mkswap /dev/vdb && swapon /dev/vdb")
    job, _ = _holding(guest, "swap")
    counter = guest.output("grep ^Zswapped: /proc/meminfo || true").split()
    job.kill()
    guest.output("swapoff /dev/vdb")
    if not counter:
        return Measurement(None, note="this kernel does not count zswap's pages")
    return Measurement(int(counter[1]) // 4)


def _hibernation(guest: Guest, hardened: bool) -> Measurement:
    guest.output("mkswap /dev/vdc && swapon /dev/vdc; sync; echo 3 >/proc/sys/vm/drop_caches")
    _, run = _holding(guest, "ram")
    guest.spawn("echo shutdown >/sys/power/disk; echo disk >/sys/power/state; poweroff -f")
    guest.wait_for_power_off(PATIENCE)
    result = scan_image(Query(owners=False), guest.disks[2])
    if result.verdict == "inconclusive":
        return Measurement(None, note=result.doubts[0])
    on_disk = left_of(result, run, "ram")
    return Measurement(on_disk.value, on_disk.seeded)


# Hibernation switches the guest off, so it comes last.
ROWS: dict[str, Callable[[Guest, bool], Measurement]] = {
    "core-dump": _core_dump,
    "kcore": _kcore,
    "ksm": _ksm,
    "zswap": _zswap,
    "zram": _zram,
    "hibernation": _hibernation,
}


def measure(setting: str, conditions: Conditions) -> Rows:
    rows = [row for row in ROWS if row in (conditions.rows or ROWS)]
    if not rows:
        return {}
    # Compression would hide the stamps in a hibernation image from the count.
    options = f"hibernate=nocompress {SETTINGS[setting]}"
    with boot(replace(conditions.spec, append=options, disks=[32 * MIB, 512 * MIB])) as guest:
        return {row: ROWS[row](guest, setting == "hardened") for row in rows}
