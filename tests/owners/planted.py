"""Boots plant.c as a guest's only program, and dumps the guest from outside."""

import fcntl
import json
import os
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from memaudit.lab.initramfs import cpio_archive, module_images
from memaudit.lab.kernels import find_kernel
from memaudit.lab.qemu import ACCELERATORS

BOOT_SECONDS = 400
BOCHS_DISPLAY = "pci:v00001234d00001111sv00001AF4sd00001100bc03sc80i00"
DRIVERS = ("virtio_pci", "virtio_blk", "crc32c", "ext4", BOCHS_DISPLAY)
COMPILERS = {"amd64": "gcc", "arm64": "aarch64-linux-gnu-gcc"}
BOARDS = {
    "amd64": ("qemu-system-x86_64 -machine q35", "ttyS0"),
    "arm64": ("qemu-system-aarch64 -machine virt", "ttyAMA0"),
}


@dataclass(frozen=True)
class Machine:
    kernel: str
    architecture: str = "amd64"
    cpu: str = "max,la57=off"
    append: str = ""


MACHINES = {
    "6.1": Machine("6.1"),
    "7.2": Machine("7.2", append="reset=1"),
    "5.10": Machine("5.10"),
    "6.12": Machine("6.12", append="hugetlb_free_vmemmap=on"),
    "6.1-five-level": Machine("6.1", cpu="max,la57=on"),
    "7.2-five-level": Machine("7.2", cpu="max,la57=on", append="hugetlb_free_vmemmap=on"),
    "5.10-arm64": Machine("5.10", "arm64", "cortex-a72"),
    "6.1-arm64": Machine("6.1", "arm64", "cortex-a72"),
    "6.12-arm64": Machine("6.12", "arm64", "cortex-a72"),
    "7.2-arm64": Machine("7.2", "arm64", "max,pauth-impdef=on"),
}


@dataclass
class Planted:
    machine: str
    image: Path
    release: str
    truth: dict
    """For each marker's name, what the guest itself said about it."""


def marker(name):
    text, state = bytearray(f"<@{name}>".encode()), 0
    for letter in text:
        state = state * 31 + letter
    while len(text) < 32:
        state = (state * 1664525 + 1013904223) % (1 << 32)
        text.append(ord("A") + (state >> 16) % 26)
    return bytes(text)


def plant(machine, kernel, folder):
    source = Path(__file__).with_name("plant.c")
    compiler = COMPILERS[machine.architecture]
    subprocess.run([compiler, "-O1", "-static", "-o", "init", source], cwd=folder, check=True)
    files = {f"{n:02}.ko": data for n, data in enumerate(module_images(kernel, DRIVERS))}
    (folder / "initrd").write_bytes(cpio_archive({"init": (folder / "init").read_bytes(), **files}))
    subprocess.run(["/sbin/mkfs.ext4", "-qF", "-b4096", "disk", "32M"], cwd=folder, check=True)

    board, console = BOARDS[machine.architecture]
    # Slab holes keep old data only if pages are not zeroed on their way to the slab allocator.
    options = f"console={console} loglevel=1 cryptomgr.notests no_timer_check init_on_alloc=0"
    command = [
        *board.split(), "-accel", ACCELERATORS["tcg"],
        "-cpu", machine.cpu, "-smp", "2", "-m", "640M",
        "-nodefaults", "-display", "none", "-monitor", "stdio", "-serial", "file:console",
        "-kernel", kernel.image, "-initrd", "initrd", "-append", f"{options} {machine.append}",
        "-drive", "file=disk,format=raw,if=virtio", "-device", "bochs-display,romfile=",
    ]  # fmt: skip
    (folder / "console").write_text("")
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as qemu:
        try:
            wait_until_planted(qemu, folder / "console")
            qemu.communicate(b"stop\ndump-guest-memory image\nquit\n", BOOT_SECONDS)
        finally:
            qemu.kill()


def wait_until_planted(qemu, console):
    deadline = time.monotonic() + BOOT_SECONDS
    while "PLANTED" not in (text := console.read_text(errors="replace")):
        assert "FAILED" not in text and "Kernel panic" not in text, text
        assert qemu.poll() is None and time.monotonic() < deadline, text
        time.sleep(0.1)


def read_truth(console):
    truth = defaultdict(dict)
    for line in console.read_text(errors="replace").splitlines():
        if line.startswith("{"):
            facts = json.loads(line)
            truth[facts.pop("name")] |= facts
    return dict(truth)


def chosen_machines():
    everything = os.environ.get("MEMAUDIT_TEST_KERNELS") == "all"
    return list(MACHINES) if everything else ["6.1", "7.2"]


def shared_guest(name, tmp_path_factory):
    """One boot for every file and worker of a test run."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / f"planted-{name}"
    folder.mkdir(exist_ok=True)
    machine = MACHINES[name]
    kernel = find_kernel(machine.kernel, machine.architecture)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "image").exists():
            plant(machine, kernel, folder)
    return Planted(name, folder / "image", kernel.release, read_truth(folder / "console"))
