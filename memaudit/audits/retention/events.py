"""Reboot, kexec, or switch off until the clock's alarm rings."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.audits.daily.schedule import systemctl, systemd_runs
from memaudit.audits.retention import units
from memaudit.errors import MemauditError, UnavailableError
from memaudit.history.trials import Event
from memaudit.linux.tools import run_tool
from memaudit.units import format_duration

SHORTEST_OFF, LONGEST_OFF = 5, 3600
SHUTDOWN_SECONDS = 180
"""Longer than a shutdown or a firmware's start should take."""

_ALARM = Path("/sys/class/rtc/rtc0/wakealarm")


class Step(NamedTuple):
    event: Event
    off_seconds: float = 0

    @classmethod
    def switched_off_for(cls, seconds: float) -> "Step":
        if not seconds:
            return cls("warm")
        if not SHORTEST_OFF <= seconds <= LONGEST_OFF:
            raise MemauditError(
                f"the alarm cannot time {format_duration(seconds)}: choose from {SHORTEST_OFF} s "
                f"to {format_duration(LONGEST_OFF)}, or cut the power by hand"
            )
        return cls("soft-off", round(seconds))


@contextmanager
def prepared(step: Step | None) -> Iterator[None]:
    """Whatever can fail comes before the stamps are written, and is undone if the block fails."""
    with ExitStack() as undo:
        if step and step.event == "kexec":
            _load_kernel()
            undo.callback(_kexec, "--unload")
        elif step and step.event == "soft-off":
            # Only tried: an alarm that a kill left set would wake the machine unasked.
            _set_alarm(step.off_seconds + LONGEST_OFF)
            _ALARM.write_text("0")
            undo.callback(_ALARM.write_text, "0")
        yield
        undo.pop_all()


def trigger(step: Step) -> None:
    # The shutdown that this starts must not pass for an interruption, which would undo the trial.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.sync()
    if step.event == "warm":
        # Before Linux 5.11 only the boot option reboot=warm says this.
        with suppress(OSError):
            Path("/sys/kernel/reboot/mode").write_text("warm")
    if step.event == "soft-off":
        if systemd_runs():
            units.install_alarm(_ALARM, round(step.off_seconds))
        # Under systemd this one is a fallback: the unit sets the real one.
        _set_alarm(step.off_seconds + (SHUTDOWN_SECONDS if systemd_runs() else 0))
    action = {"warm": "reboot", "kexec": "kexec", "soft-off": "poweroff"}[step.event]
    if systemd_runs():
        # Not `systemctl reboot`, which may choose a kexec or a restart of user space instead.
        systemctl("start", "--no-block", "--job-mode=replace-irreversibly", f"{action}.target")
    elif step.event == "kexec":
        _kexec("--exec")
    else:
        run_tool(action, package="sysvinit-core")


def _set_alarm(seconds: float) -> None:
    try:
        # The kernel refuses to replace an alarm that is set.
        _ALARM.write_text("0")
        _ALARM.write_text(f"+{round(seconds)}")
    except OSError:
        raise UnavailableError(
            "this machine's clock has no wake-up alarm: arm without --power-off, and switch off "
            "by hand"
        ) from None


def _load_kernel() -> None:
    release = os.uname().release
    kernel = Path(f"/boot/vmlinuz-{release}")
    if not kernel.exists():
        raise UnavailableError(f"there is no {kernel} for kexec: use --reboot warm")
    initrds = Path(f"/boot/initrd.img-{release}"), Path(f"/boot/initramfs-{release}.img")
    initrd = [f"--initrd={each}" for each in initrds if each.exists()][:1]
    _kexec("--kexec-syscall-auto", "--load", str(kernel), *initrd, "--reuse-cmdline")


def _kexec(*arguments: str) -> None:
    run_tool("kexec", *arguments, package="kexec-tools")
