"""The text of the cron entry and the systemd units, from the templates in collectors/daily."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from string import Template

from memaudit.errors import MemauditError
from memaudit.state import data_folder
from memaudit.units import format_duration

CRON_FILE = Path("/etc/cron.d/memaudit")
SERVICE_FILE = Path("/etc/systemd/system/memaudit.service")
TIMER_FILE = SERVICE_FILE.with_suffix(".timer")

_DAY = 24 * 60
# The steps, in minutes, that divide an hour or a day: the only even ones that cron has.
_CRON_TIMES = {
    1: "* * * * *",
    **{minutes: f"*/{minutes} * * * *" for minutes in (2, 3, 4, 5, 6, 10, 12, 15, 20, 30)},
    60: "23 * * * *",
    **{60 * hours: f"23 */{hours} * * *" for hours in (2, 3, 4, 6, 8, 12)},
    _DAY: "23 4 * * *",
}
# Debian's cron drops a longer command.
_CRON_COMMAND_LIMIT = 990


def template(name: str) -> str:
    return (data_folder("collectors") / "daily" / name).read_text(encoding="utf-8")


def cron_files(command: Sequence[str], seconds: int) -> dict[Path, str]:
    minutes, rest = divmod(seconds, 60)
    if rest:
        raise MemauditError("cron counts in whole minutes: round the interval, or use systemd")
    step = max(each for each in _CRON_TIMES if minutes % each == 0)
    # Other intervals run on every Nth step. The shell counts, so Python starts only when due.
    gate = f"[ $(($(date +%s) / {60 * step} % {minutes // step})) = 0 ] || exit 0; "
    gate = gate.replace("%", r"\%") if step < minutes else ""
    line = shlex.join(_checked(command)).replace("%", r"\%")
    if len((gate + line).encode()) > _CRON_COMMAND_LIMIT:
        raise MemauditError("the job's command is too long for cron: use shorter paths")
    times = _CRON_TIMES[step]
    return {CRON_FILE: _fill("memaudit.cron", seconds, times=times, gate=gate, command=line)}


def systemd_files(command: Sequence[str], seconds: int) -> dict[Path, str]:
    return {
        SERVICE_FILE: _fill(SERVICE_FILE.name, seconds, command=systemd_command(command)),
        TIMER_FILE: _fill(TIMER_FILE.name, seconds),
    }


def systemd_command(command: Sequence[str]) -> str:
    return " ".join(map(_systemd_word, _checked(command)))


def _systemd_word(word: str) -> str:
    escaped = word.replace("%", "%%").replace("$", "$$").replace('"', r"\"")
    return escaped if shlex.quote(word) == word else f'"{escaped}"'


def _checked(command: Sequence[str]) -> Sequence[str]:
    """Crons disagree about backslashes, and nothing can quote a line end."""
    for word in command:
        if "\\" in word or not word.isprintable():
            raise MemauditError(f"{word!r} has a backslash or a control character: rename it")
    return command


def _fill(name: str, seconds: int, **values: str) -> str:
    return Template(template(name)).substitute(
        values, seconds=seconds, every=format_duration(seconds)
    )
