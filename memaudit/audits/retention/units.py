"""The systemd units: one that checks early in the next boot, one that sets the alarm."""

import os
from pathlib import Path
from string import Template

from memaudit import state
from memaudit.audits import trust
from memaudit.audits.daily.job_files import systemd_command
from memaudit.audits.daily.schedule import own_command, systemctl, systemd_runs
from memaudit.errors import MemauditError
from memaudit.files import write_atomically

_CHECK = Path("/etc/systemd/system/memaudit-retention.service")
_CHECK_LINK = _CHECK.parent / "sysinit.target.wants" / _CHECK.name
_ALARM = Path("/run/systemd/system/memaudit-retention-alarm.service")
_ALARM_LINK = _ALARM.parent / "poweroff.target.wants" / _ALARM.name


def obstacle() -> str | None:
    """Why the next boot cannot check by itself."""
    if not systemd_runs():
        return "systemd is not running here"
    try:
        trust.require_root_only([state.private_folder(), *trust.code_paths()])
    except MemauditError as error:
        return str(error)
    return None


def install_check() -> None:
    command = systemd_command(own_command("retention", "resume"))
    _install(_CHECK, _CHECK_LINK, command=command, files=f"{_CHECK_LINK} {_CHECK}")


def install_alarm(alarm: Path, seconds: int) -> None:
    _install(_ALARM, _ALARM_LINK, alarm=str(alarm), seconds=str(seconds))
    systemctl("daemon-reload")


def remove() -> None:
    for path in (_CHECK_LINK, _CHECK, _ALARM_LINK, _ALARM):
        if os.path.lexists(path):
            path.unlink()


def _install(path: Path, link: Path, **values: str) -> None:
    template = (state.data_folder("collectors") / "retention" / path.name).read_text("utf-8")
    write_atomically(path, Template(template).substitute(values).encode(), mode=0o644)
    link.parent.mkdir(mode=0o755, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(path)
