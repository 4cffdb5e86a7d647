"""Calling C: libraries, their errors and their pointers."""

import ctypes
import mmap
import os
from pathlib import Path

from memaudit.errors import UnavailableError

libc = ctypes.CDLL(None, use_errno=True)


def load_library(name: str, package: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise UnavailableError(f"{name} is missing: install the package {package}") from None


def check(returned: int, subject: str | Path) -> None:
    """Raise the error of a call that failed."""
    if returned < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number), str(subject))


def address_of(memory: mmap.mmap | memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def lock(address: int, size: int) -> bool:
    """Make these pages resident, and keep them out of swap. It is refused past RLIMIT_MEMLOCK."""
    return not libc.mlock(ctypes.c_void_p(address), ctypes.c_size_t(size))
