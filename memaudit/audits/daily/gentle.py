"""What lets a scan share a busy machine: one at a time, at idle priority, and not too fast."""

import fcntl
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from memaudit import state
from memaudit.errors import MemauditError
from memaudit.linux.memory import meminfo
from memaudit.progress import Progress
from memaudit.units import GIB, format_duration

_DELAY_PER_GIB = 10
_LONGEST_DEFAULT_DELAY = 1800
_SECONDS_UNTIL_HUNG = 86400


@contextmanager
def only_one() -> Iterator[bool]:
    """False while another job runs. The kernel frees the lock however its holder ends."""
    path = state.private_folder() / "daily.lock"
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as lock:
        try:
            # Unlike flock's, this lock does not live on in a forked child.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            locked = False
        else:
            locked = True
            os.utime(lock.fileno())
        held_for = time.time() - path.stat().st_mtime
        if not locked and held_for > _SECONDS_UNTIL_HUNG:
            raise MemauditError(
                f"an earlier job has held {path} for {format_duration(held_for)}: "
                "find it with lslocks, and end it"
            )
        yield locked


def become_idle() -> None:
    """A task with this policy also gets the idle class for disk access."""
    os.setpriority(os.PRIO_PROCESS, 0, 19)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def start_delay(longest: float | None, interval: float | None) -> float:
    """Keeps guests of one host from scanning at once. Never over a tenth of the interval."""
    if longest is None:
        longest = min(meminfo()["MemTotal"] / GIB * _DELAY_PER_GIB, _LONGEST_DEFAULT_DELAY)
    return random.uniform(0, min(longest, interval / 10) if interval else longest)


def rate_limiter(bytes_per_second: int) -> Progress:
    """Sleeps as a job reports progress. A stall earns no credit, so no burst follows one."""
    last_done, last_time = 0, time.monotonic()

    def pace(done: int, total: int | None) -> None:
        nonlocal last_done, last_time
        due = last_time + (done - last_done) / bytes_per_second
        if (early := due - time.monotonic()) > 0:
            time.sleep(early)
        last_done, last_time = done, time.monotonic()

    return pace
