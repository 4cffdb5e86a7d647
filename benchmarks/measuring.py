"""Time whole processes."""

import os
import re
import subprocess
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.processes import descendants
from memaudit.units import KIB

SCRIPTS = Path(sysconfig.get_path("scripts"))
MEMAUDIT = SCRIPTS / "memaudit"
_NOT_AN_ERROR = (0, 1, 3)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: bytes


def measure(*command: object) -> Run:
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in _NOT_AN_ERROR:
            raise SystemExit(f"{' '.join(map(str, command))} failed")
        output.seek(0)
        return Run(seconds, usage.ru_utime + usage.ru_stime, output.read())


def best(*command: object, repeats: int = 4) -> Run:
    """The first run also brings the input into the page cache."""
    return min(measure(*command) for _ in range(repeats))


def peak_private(*command: object) -> int:
    """The most anonymous memory of all its processes together. Sampling takes a run of its own."""
    peak = 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(map(_private, [process.pid, *descendants(process.pid)])))
            time.sleep(0.005)
    return peak


def _private(pid: int) -> int:
    with suppress(OSError, IndexError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(re.findall(r"Pss_Anon: +(\d+)", rollup)[0]) * KIB
    return 0


def evict(path: Path) -> None:
    """This one file leaves the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
