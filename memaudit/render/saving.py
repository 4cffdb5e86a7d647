"""Putting a rendered document where the user asked for it."""

import os
import stat
from pathlib import Path

from memaudit.errors import MemauditError
from memaudit.files import atomic_file, write_all
from memaudit.units import KIB


def save(path: Path, text: str, *, public: bool = False) -> None:
    """`public` is for metrics, which node-exporter reads as a user of its own."""
    require_replaceable(path)
    if _is_own_stream(path):
        path.write_bytes(text.encode())
        return
    with atomic_file(path) as descriptor:
        write_all(descriptor, text.encode())
        if public:
            os.fchmod(descriptor, 0o644)


def require_replaceable(path: Path) -> None:
    """An image, a swap device or the history may stand here by mistake, and cannot be had again."""
    if path.is_block_device() or path.resolve() == Path("/dev/mem") or b"\0" in first_bytes(path):
        raise MemauditError(f"{path} holds other data than a report: name another file")


def first_bytes(path: Path) -> bytes:
    """Of the file that saving would replace."""
    if not path.is_file() or path.parent == Path("/dev"):
        return b""
    with path.open("rb", 0) as file:
        return file.read(4 * KIB)


def _is_own_stream(path: Path) -> bool:
    """A rename would replace a pipe or /dev/stdout. Another user's link could lead to a disk."""
    if not path.exists():
        return False
    entry = path.lstat()
    is_own = entry.st_uid in (0, os.geteuid()) and not stat.S_ISREG(entry.st_mode)
    return path.parent == Path("/dev") or (is_own and not path.is_file())
