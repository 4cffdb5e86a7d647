"""How a swap area is protected, from the stack of block devices under it."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from memaudit.linux.mounts import mounts

Protection = Literal["plain", "unknown", "lasting key", "unknown key", "throwaway key", "zram"]
"""Weakest first."""

_RANDOM_KEYS = ("/dev/urandom", "/dev/random", "/dev/hwrng", "/dev/hw_random")


def protection(path: Path) -> Protection:
    try:
        status = path.stat()
        number = status.st_rdev if stat.S_ISBLK(status.st_mode) else _device_under(path)
        return _of_device(Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"))
    except OSError:
        return "unknown"


def _device_under(file: Path) -> int:
    if os.major(number := file.stat().st_dev):
        return number
    # Btrfs gives its files a device number of its own making.
    holder = [each for each in mounts() if file.is_relative_to(each.path)][-1]
    return Path(holder.source).stat().st_rdev


def _of_device(device: Path) -> Protection:
    device = device.resolve(strict=True)
    if (device / "partition").exists():
        device = device.parent
    if device.name.startswith("zram"):
        return "zram"
    if (backing := device / "loop/backing_file").exists():
        return protection(Path(_line(backing)))
    uuid = _line(device / "dm/uuid") if (device / "dm").exists() else ""
    if uuid.startswith("CRYPT-PLAIN"):
        return _plain_mode_key(_line(device / "dm/name"))
    if uuid.startswith(("CRYPT-LUKS", "CRYPT-TCRYPT", "CRYPT-BITLK")):
        return "lasting key"
    below: list[Protection] = [_of_device(each) for each in device.glob("slaves/*")]
    return min(below or ["plain"], key=get_args(Protection).index)


def _plain_mode_key(name: str) -> Protection:
    """The kernel does not remember where a key came from; crypttab does."""
    with suppress(OSError):
        for line in Path("/etc/crypttab").read_text(errors="replace").splitlines():
            if (fields := line.split())[:1] == [name]:
                is_random = len(fields) > 2 and fields[2] in _RANDOM_KEYS
                return "throwaway key" if is_random else "lasting key"
    return "unknown key"


def _line(path: Path) -> str:
    return os.fsdecode(path.read_bytes().removesuffix(b"\n"))
