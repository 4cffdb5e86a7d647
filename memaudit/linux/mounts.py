"""What is mounted where, and the calls that change it."""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.c import check, libc

READ_ONLY, NO_SETUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
REMOUNT, BIND, RECURSIVE, PRIVATE = 1 << 5, 1 << 12, 1 << 14, 1 << 18


class Mount(NamedTuple):
    path: Path
    kind: str
    source: str


def mounts() -> list[Mount]:
    """The last one at each path, parents first."""
    found = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        source, path, kind = map(unescaped, line.split(b" ")[:3])
        found[path] = Mount(Path(path), kind, source)
    return sorted(found.values())


def mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    check(libc.mount(*names, ctypes.c_ulong(flags), data.encode()), target)


def unescaped(field: bytes) -> str:
    """The kernel's tables spell white space and backslashes in octal."""
    return os.fsdecode(field.decode("unicode_escape").encode("latin-1"))
