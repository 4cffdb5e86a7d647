"""Overwrite swap. Which slots are free cannot be known, so each area is emptied first."""

import ctypes
import errno
import os
from pathlib import Path

from memaudit.buffer import LockedBuffer
from memaudit.errors import MemauditError
from memaudit.linux.c import check, libc
from memaudit.linux.swaps import swap_areas
from memaudit.linux.zones import room
from memaudit.progress import Progress
from memaudit.ranges import PAGE_SIZE
from memaudit.units import MIB, format_size

_HAS_PRIORITY = 0x8000
_BLOCK_SIZE = 1 * MIB


def overwrite_swap(progress: Progress) -> None:
    """One area at a time. Each keeps its header and its priority, and is switched on again."""
    for path, size, used, priority in swap_areas():
        if used > room():
            raise MemauditError(
                f"the {format_size(used)} in use on {path} do not fit in RAM: "
                "end some programs, or wipe without --swap"
            )
        check(libc.swapoff(bytes(path)), path)
        try:
            _zero(path, size, progress)
        finally:
            _switch_on(path, priority)


def _zero(path: Path, size: int, progress: Progress) -> None:
    # Exclusive, so that no service switches the device on while it is being written.
    exclusive = os.O_EXCL if path.is_block_device() else 0
    descriptor = os.open(path, os.O_WRONLY | os.O_DIRECT | exclusive)
    try:
        zeros, done = LockedBuffer(_BLOCK_SIZE).view, 0
        while done < size:
            done += os.pwrite(descriptor, zeros[: size - done], PAGE_SIZE + done)
            progress(done, size)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _switch_on(path: Path, priority: int) -> None:
    failed = libc.swapon(bytes(path), _HAS_PRIORITY | priority if priority >= 0 else 0)
    if failed and (error := ctypes.get_errno()) != errno.EBUSY:
        raise MemauditError(f"swap on {path} is now off ({os.strerror(error)}): run swapon")
