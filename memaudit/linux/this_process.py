"""Settings of the calling process, and forking it."""

import ctypes
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from memaudit.linux.c import libc

# From linux/prctl.h.
_SET_PDEATHSIG, _SET_NAME, _SET_CHILD_SUBREAPER = 1, 15, 36
_SET_THP_DISABLE, _GET_THP_DISABLE = 41, 42


def fork(task: Callable[[], bool]) -> int:
    """The pid of a new process that runs `task`, and exits 0 if it returns true."""
    if pid := os.fork():
        return pid
    succeeded = False
    try:
        succeeded = task()
    finally:
        os._exit(0 if succeeded else 1)


def end_with_parent(number: signal.Signals) -> None:
    _prctl(_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1)


def set_name(name: str) -> None:
    libc.prctl(_SET_NAME, name.encode())


def die_first_if_memory_runs_out() -> None:
    Path("/proc/self/oom_score_adj").write_text("1000")


@contextmanager
def uninterrupted(*also: signal.Signals) -> Iterator[None]:
    """Put off a request to end, so that something is never made without being owned."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, *also])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def on_one_cpu() -> Iterator[int]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield min(allowed)
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def huge_pages(*, allowed: bool) -> Iterator[None]:
    """A child that is started in the block keeps the setting."""
    before = _prctl(_GET_THP_DISABLE)
    _prctl(_SET_THP_DISABLE, not allowed)
    try:
        yield
    finally:
        _prctl(_SET_THP_DISABLE, before & 1, before & ~1)


def _prctl(option: int, first: int = 0, second: int = 0) -> int:
    return int(libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))
