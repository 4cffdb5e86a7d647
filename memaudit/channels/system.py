"""What several channels ask of the system: libraries, memory and processes."""

import ctypes
import mmap
import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from memaudit.buffer import libc
from memaudit.errors import UnavailableError
from memaudit.units import KIB, format_size

_PR_SET_PDEATHSIG = 1


def load_library(name: str, package: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise UnavailableError(f"{name} is missing: install the package {package}") from None


def memory_statistic(name: str) -> int:
    """A line of /proc/meminfo, in bytes."""
    return KIB * int(re.findall(rf"{name}: +(\d+)", Path("/proc/meminfo").read_text())[0])


def require_memory(size: int) -> None:
    if size > (available := memory_statistic("MemAvailable")):
        raise UnavailableError(
            f"only {format_size(available)} of RAM is available: choose a smaller size"
        )


def anonymous_memory(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_DONTDUMP)
    return memory


def memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def end_with_parent(number: signal.Signals) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off a request to end, so that something is never made without being owned."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def fork(task: Callable[[], bool]) -> int:
    """The pid of a new process that runs `task`, and exits 0 if it returns true."""
    if pid := os.fork():
        return pid
    succeeded = False
    try:
        succeeded = task()
    finally:
        os._exit(0 if succeeded else 1)
