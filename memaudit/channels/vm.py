"""A virtual machine that handles stamps in its disk, RAM, display and network, and shuts down.

Its whole system is vm_guest.s, so the channel needs nothing but QEMU.
"""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from memaudit.channels import scratch
from memaudit.channels.job import Job
from memaudit.errors import MemauditError, UnavailableError
from memaudit.linux.memory import require_memory
from memaudit.linux.this_process import end_with_parent
from memaudit.units import GIB, KIB, MIB

DEFAULT_SIZE = 4 * MIB
_QEMU = "qemu-system-x86_64"
_SIZE_LIMIT = 1 * GIB
_FRAME_SIZE = 4 * KIB
_GUEST_OVERHEAD = 32 * MIB
_QEMU_OVERHEAD = 64 * MIB
_TIMEOUT_SECONDS = 120


def prepare(job: Job) -> Path:
    if not shutil.which(_QEMU):
        raise UnavailableError(f"{_QEMU} is missing: install the package qemu-system-x86")
    if job.size > _SIZE_LIMIT:
        raise UnavailableError("the guest takes at most 1 GiB: choose a smaller size")
    require_memory(job.size + _GUEST_OVERHEAD + _QEMU_OVERHEAD)
    return scratch.disk_folder(job)


def seed(job: Job, folder: Path) -> str | None:
    disk = scratch.write_stamps(job, folder)
    os.ftruncate(disk, job.size + -job.size % _FRAME_SIZE)
    kernel = os.memfd_create("memaudit-guest")
    os.write(kernel, bytes.fromhex(Path(__file__).with_name("vm_guest.hex").read_text()))
    network, guest_end = socket.socketpair()
    network.settimeout(_TIMEOUT_SECONDS)
    with guest_end:
        qemu = subprocess.Popen(
            _command(job.size + _GUEST_OVERHEAD, kernel, disk, guest_end.fileno()),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=(kernel, disk, guest_end.fileno()),
            preexec_fn=lambda: end_with_parent(signal.SIGKILL),
        )
    with qemu, network:
        try:
            intact = job.receive(lambda buffer: _read_frame(network, buffer))
            _, complaint = qemu.communicate(timeout=_TIMEOUT_SECONDS)
        except (TimeoutError, subprocess.TimeoutExpired):
            raise MemauditError(f"the guest stalled for {_TIMEOUT_SECONDS} s") from None
        finally:
            qemu.kill()
    if qemu.returncode:
        raise MemauditError(f"QEMU failed: {complaint.decode(errors='replace').strip()[-300:]}")
    return "came back through the guest's disk, RAM, display and network" if intact else None


def _command(memory: int, kernel: int, disk: int, network: int) -> list[str]:
    return [
        _QEMU, "-nodefaults", "-no-user-config", "-no-reboot",
        "-machine", "pc", "-accel", "tcg,tb-size=16", "-m", f"{memory // MIB}M",
        "-display", "none", "-kernel", f"/proc/self/fd/{kernel}",
        "-device", "VGA,addr=2,romfile=",
        "-drive", f"if=none,id=disk,format=raw,readonly=on,file=/proc/self/fd/{disk}",
        "-device", "virtio-blk-pci,addr=3,drive=disk,queue-size=256",
        "-netdev", f"socket,id=net,fd={network}",
        "-device", "virtio-net-pci,addr=4,netdev=net,romfile=",
    ]  # fmt: skip


def _read_frame(network: socket.socket, buffer: memoryview) -> int:
    """Each frame is one page, behind its length."""
    frame = buffer[:_FRAME_SIZE]
    for rest in (memoryview(bytearray(4)), frame):
        while rest:
            if not (count := network.recv_into(rest)):
                return 0
            rest = rest[count:]
    return len(frame)
