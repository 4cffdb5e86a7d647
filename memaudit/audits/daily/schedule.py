"""Installing and removing the daily job."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit import state
from memaudit.audits import trust
from memaudit.audits.daily import job_files
from memaudit.audits.daily.job_files import CRON_FILE, SERVICE_FILE, TIMER_FILE
from memaudit.audits.daily.settings import DEFAULT_PATH, Settings
from memaudit.errors import MemauditError, UnavailableError
from memaudit.files import write_atomically
from memaudit.linux.tools import find_tool, run_tool

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 60, 366 * 86400
_JOB_FILES = (CRON_FILE, TIMER_FILE, SERVICE_FILE)
_OUR_MARK = b"# Written by `memaudit schedule install`"


class Change(NamedTuple):
    path: Path
    text: str | None
    """None deletes the file."""

    @property
    def needed(self) -> bool:
        present = self.path.read_bytes() if self.path.exists() else None
        return present != (self.text and self.text.encode())


def choose_scheduler() -> str:
    """Cron where there is one, because it mails the news."""
    return "systemd" if systemd_runs() and not _cron_exists() else "cron"


def own_command(*arguments: str) -> list[str]:
    """Runs this memaudit, on this state folder, with no help from the environment."""
    command = [*trust.PYTHON, "-m", "memaudit", *arguments]
    if os.environ.get("MEMAUDIT_HOME"):
        return ["/usr/bin/env", f"MEMAUDIT_HOME={state.home().absolute()}", *command]
    return command


def plan_install(scheduler: str, interval: float, options: Sequence[str]) -> list[Change]:
    """`options` are for `memaudit daily`. A job under the other scheduler is removed."""
    if not _SHORTEST_INTERVAL <= interval <= _LONGEST_INTERVAL:
        raise MemauditError("the interval must be from 1m to 366d")
    seconds = round(interval)
    command = own_command("daily", f"--every={seconds}s", *options)
    make = job_files.cron_files if scheduler == "cron" else job_files.systemd_files
    files = make(command, seconds)
    ours = _our_job_files()
    for path in files:
        if os.path.lexists(path) and path not in ours:
            raise MemauditError(f"{path} was not written by memaudit: move it away first")
    changes = [Change(path, None) for path in ours if path not in files]
    if not DEFAULT_PATH.exists():
        changes.append(Change(DEFAULT_PATH, job_files.template(DEFAULT_PATH.name)))
    return changes + [Change(*each) for each in files.items()]


def plan_remove() -> list[Change]:
    """The history stays, and so do settings that were edited."""
    changes = [Change(path, None) for path in _our_job_files()]
    if not Change(DEFAULT_PATH, job_files.template(DEFAULT_PATH.name)).needed:
        changes.append(Change(DEFAULT_PATH, None))
    return changes


def check_trust(settings: Settings, settings_path: Path | None) -> None:
    """Settings, plans and rules steer root as surely as code does."""
    named = [settings.seed, settings.secrets, *settings.rules]
    files = [Path(each) for each in named if each and Path(each).is_absolute()]
    if state.home().exists():
        files.append(state.home())
    trust.require_root_only([settings_path or DEFAULT_PATH, *files, *trust.code_paths()])


def require_root() -> None:
    if os.geteuid() != 0:
        raise MemauditError("only root can change the schedule: use sudo, or add --dry-run")


def require_scheduler(scheduler: str) -> None:
    if scheduler == "cron" and not _cron_exists():
        raise UnavailableError("there is no cron here: install the package cron")
    if scheduler == "systemd" and not systemd_runs():
        raise UnavailableError("systemd is not running here: use --via cron")


def apply(changes: Sequence[Change]) -> None:
    needed = [change for change in changes if change.needed]
    if Change(TIMER_FILE, None) in needed and systemd_runs():
        systemctl("disable", "--now", TIMER_FILE.name)
    for path, text in needed:
        if text is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(mode=0o755, exist_ok=True)
            write_atomically(path, text.encode(), mode=0o644)
    if Change(DEFAULT_PATH, None) in needed:
        with suppress(OSError):
            DEFAULT_PATH.parent.rmdir()
    if any(change.path.parent == TIMER_FILE.parent for change in needed) and systemd_runs():
        systemctl("daemon-reload")
    if any(change.path == TIMER_FILE and change.text for change in changes):
        systemctl("enable", "--now", TIMER_FILE.name)


def _our_job_files() -> list[Path]:
    return [
        each for each in _JOB_FILES if each.exists() and each.read_bytes().startswith(_OUR_MARK)
    ]


def _cron_exists() -> bool:
    return CRON_FILE.parent.is_dir() and bool(find_tool("cron") or find_tool("crond"))


def systemd_runs() -> bool:
    return Path("/run/systemd/system").is_dir()


def systemctl(*arguments: str) -> None:
    run_tool("systemctl", *arguments, package="systemd")
