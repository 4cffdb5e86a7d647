"""Why this machine refuses a collector, in words that say what would mend it."""

import os
import re
from pathlib import Path

from memaudit.errors import UnavailableError
from memaudit.linux.processes import process_status

_CAPABILITIES = {"CAP_SYS_MODULE": 16, "CAP_SYS_RAWIO": 17, "CAP_SYS_ADMIN": 21}
_INITIAL_UID_MAP = ["0", "0", "4294967295"]


def require_root(capability: str) -> None:
    held = int(process_status()["CapEff"], 16)
    needed = ("CAP_SYS_ADMIN", capability)
    missing = [name for name in needed if not held >> _CAPABILITIES[name] & 1]
    if missing and os.geteuid():
        raise UnavailableError("not root: run it with sudo")
    if missing:
        raise UnavailableError(f"root lacks {missing[0]} here, as in a container: run on the host")
    uid_map = Path("/proc/self/uid_map")
    if uid_map.exists() and uid_map.read_text().split() != _INITIAL_UID_MAP:
        raise UnavailableError("this is the root of a container only: run on the host")
    if os.sysconf("SC_PAGE_SIZE") != 4096:
        raise UnavailableError("this kernel's pages are not 4 KiB: dump the machine from outside")


def lockdown() -> str | None:
    """`integrity` or `confidentiality`, if the kernel is locked down and says so."""
    try:
        levels = Path("/sys/kernel/security/lockdown").read_text()
    except OSError:
        return None
    chosen = re.search(r"\[(integrity|confidentiality)\]", levels)
    return chosen[1] if chosen else None


def open_memory_file(path: str, option: str) -> int:
    """`option` is the kernel's build option that provides the file."""
    require_root("CAP_SYS_RAWIO")
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        raise UnavailableError(f"there is no {path}: boot a kernel with {option}") from None
    except PermissionError:
        if level := lockdown():
            raise UnavailableError(
                f"lockdown ({level}) forbids {path}: boot with a lower level, or dump from outside"
            ) from None
        raise UnavailableError(f"a security policy forbids {path}: allow it for memaudit") from None
