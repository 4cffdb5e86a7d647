"""Which kind of file system holds a file, by the numbers in linux/magic.h."""

import ctypes
import os
from pathlib import Path

from memaudit.linux.c import libc

BTRFS, EXT4 = 0x9123683E, 0xEF53
FILE_SYSTEMS_IN_RAM = {0x01021994: "tmpfs", 0x858458F6: "ramfs", 0x958458F6: "hugetlbfs"}


def file_system_of(file: Path | int) -> int:
    statfs = (ctypes.c_ulong * 32)()
    if isinstance(file, int):
        libc.fstatfs(file, statfs)
    else:
        libc.statfs(os.fsencode(file), statfs)
    return int(statfs[0]) & 0xFFFFFFFF


def file_system_in_ram(folder: Path) -> str | None:
    return FILE_SYSTEMS_IN_RAM.get(file_system_of(folder))
