"""The commands that take root, in an emulated 512 MiB guest, beside a plain read of its RAM."""

from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.render.terminal import show, table
from memaudit.units import KIB, format_size

_READ_RAM = """
import mmap
from memaudit.capture.kcore import KcoreSource
for _ in KcoreSource().read_pass(memoryview(mmap.mmap(-1, 1 << 20))): pass
"""
_TIMED = """
import os, subprocess, sys, time
began = time.monotonic()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
print(time.monotonic() - began, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_COMMANDS = (
    "seed", "scan --no-owners", "scan", "scan --via lime", "scan --rules all", "capture image",
    "capture image.zst", "verify --canary stdin -- wc", "schedule install", "daily --now",
    "schedule remove", "wipe --yes", "private -- true", "retention arm", "retention check",
)  # fmt: skip


def _run(guest: Guest, *command: str) -> tuple[float, int]:
    outcome = guest.run(["python", "-c", _TIMED, *command], timeout=900).check(0, 1, 3)
    seconds, peak = outcome.stdout.split()
    return float(seconds), int(peak) * KIB


def main() -> None:
    spec = GuestSpec(lime=True, packages=["cron"], append="memmap=64M$0x10000000")
    with Guest(spec) as guest:
        read, _ = min(_run(guest, "python", "-c", _READ_RAM) for _ in range(2))
        rows: list[tuple[str | None, ...]] = [("Reading /proc/kcore", f"{read:.1f}", None, None)]
        for command in _COMMANDS:
            if command == "retention check":
                guest.reset()
            seconds, peak = _run(guest, "memaudit", *command.split())
            rows.append((command, f"{seconds:.1f}", f"{seconds / read:.1f}x", format_size(peak)))
    show(table(("Command", ">Seconds", ">Of a plain read", ">Peak resident"), rows))
