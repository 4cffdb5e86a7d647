"""What ASLR, sanitising and dropping caches cost four guests under KSM, after Suzaki et al."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean

from memaudit.lab.agent import Job
from memaudit.lab.audit import boot
from memaudit.lab.debian import fetch_busybox
from memaudit.lab.guest import Guest
from memaudit.lab.initramfs import cpio_archive, module_images
from memaudit.lab.studies.counting import KSM_FOLDER, PATIENCE
from memaudit.lab.studies.study import Conditions, Rows, Study
from memaudit.render.study import Findings, Measurement
from memaudit.units import GIB

_GUESTS = 4
_GUEST_MIB = 128
_BOOT_OPTIONS = {
    "aslr": ("norandmaps", ""),
    "sanitise": ("", "init_on_free=1"),
    "drop_caches": ("", "drop_caches=1"),
}
"""For each factor, off and on."""
_SETTINGS = {
    "+".join(factors) or "none": set(factors)
    for count in range(len(_BOOT_OPTIONS) + 1)
    for factors in combinations(_BOOT_OPTIONS, count)
}
_MERGED = "merged"
# KSM merges a page only once it has seen it unchanged.
_MERGE = (
    f"cd {KSM_FOLDER}; echo 10000 >pages_to_scan; echo 0 >sleep_millisecs; echo 1 >run;"
    "until [ $(cat full_scans) -ge 3 ]; do sleep 1; done; echo 0 >run"
)


def _measure(setting: str, conditions: Conditions) -> Rows:
    options = (pair[factor in _SETTINGS[setting]] for factor, pair in _BOOT_OPTIONS.items())
    append = " ".join(options)
    # The emulator offers AMD's virtualisation, and so the lab host has a KVM of its own.
    spec = replace(
        conditions.spec,
        memory=1 * GIB,
        append="transparent_hugepage=never",
        cpu_flags="vendor=AuthenticAMD" if conditions.accel == "tcg" else "",
    )
    with boot(spec) as host:
        host.output("modprobe kvm-amd || modprobe kvm-intel")
        _write_initramfs(host)
        guests = []
        for _ in range(_GUESTS):
            guests.append(host.spawn(_qemu_command(host, append)))
            guests[-1].wait_for_output("guest is idle", PATIENCE)
        unmerged = _memory(host, guests)
        host.output(_MERGE, timeout=PATIENCE)
        return {"unmerged": unmerged, _MERGED: _memory(host, guests)}


def _write_initramfs(host: Guest) -> None:
    modules = module_images(host.kernel, ("virtio_pci", "9pnet_virtio", "9p"))
    files = {f"{number:02}.ko": module for number, module in enumerate(modules)}
    files["init"] = Path(__file__).with_name("dedup_init").read_bytes()
    files["busybox"] = fetch_busybox().read_bytes()
    (host.shared / "initrd").write_bytes(cpio_archive(files))
    host.output("cp /shared/initrd initrd")


def _qemu_command(host: Guest, append: str) -> list[str]:
    common = "console=ttyS0 quiet panic=-1 nokaslr mitigations=off cryptomgr.notests no_timer_check"
    return [
        "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
        "-accel", "kvm", "-cpu", "host", "-machine", "mem-merge=on", "-m", str(_GUEST_MIB),
        "-serial", "file:/dev/stdout", "-append", f"{common} {append}",
        "-kernel", f"/boot/vmlinuz-{host.kernel.release}", "-initrd", "initrd",
        "-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap",
    ]  # fmt: skip


def _memory(host: Guest, guests: list[Job]) -> Measurement:
    """In KiB, with a page that is shared counted once."""
    maps = host.output(["cat", *(f"/proc/{guest.pid}/smaps" for guest in guests)])
    shares = re.findall(
        rf"\nSize: +{_GUEST_MIB * 1024} kB\n.*\n.*\nRss: +[1-9].*\nPss: +(\d+)", maps
    )
    if len(shares) != len(guests):
        return Measurement(None, note="the guests' RAM could not be told from QEMU's own")
    return Measurement(sum(map(int, shares)))


def _effects(findings: Findings) -> Iterator[str]:
    memory = {
        frozenset(factors): fmean(values)
        for setting, factors in _SETTINGS.items()
        if (values := findings.values(_MERGED, setting))
    }
    for factor in _BOOT_OPTIONS:
        changes = [
            memory[factors] / memory[factors - {factor}] - 1
            for factors in memory
            if factor in factors and factors - {factor} in memory
        ]
        if changes:
            spread = f" ({min(changes):+.1%} to {max(changes):+.1%})" if len(changes) > 1 else ""
            yield f"{factor} changes the merged size by {fmean(changes):+.1%}{spread}."


STUDY = Study(
    question="How much memory does each defence cost or save where guests share pages?",
    unit=f"KiB of the host's memory that {_GUESTS} guests of {_GUEST_MIB} MiB take.",
    settings=tuple(_SETTINGS),
    measure=_measure,
    conclude=_effects,
)
