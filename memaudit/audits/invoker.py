"""The user who typed `sudo memaudit`. Their commands run as them, and not as root."""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.linux.processes import process_status


class Invoker(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    environment: dict[bytes, bytes]

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)


def sudo_invoker() -> Invoker | None:
    uid = int(os.environ.get("SUDO_UID") or 0)
    if os.geteuid() != 0 or uid == 0:
        return None
    gid = int(os.environ.get("SUDO_GID") or uid)
    environment = {k: v for k, v in os.environb.items() if not k.startswith(b"SUDO_")}
    groups = [gid]
    with suppress(KeyError):
        user = pwd.getpwuid(uid)
        groups = os.getgrouplist(user.pw_name, gid)
        name, home = os.fsencode(user.pw_name), os.fsencode(user.pw_dir)
        environment |= {b"USER": name, b"LOGNAME": name, b"HOME": home}
    return Invoker(uid, gid, groups, environment | _environment_before_sudo(uid))


def _environment_before_sudo(uid: int) -> dict[bytes, bytes]:
    """sudo drops DISPLAY, the session bus and more, but was itself started with them."""
    for folder, status in _ancestors():
        with suppress(OSError):
            if status["Name"] == "sudo" or int(status["Uid"]) == uid:
                entries = (folder / "environ").read_bytes().split(b"\0")
                return {key: value for key, _, value in (e.partition(b"=") for e in entries) if key}
    return {}


def _ancestors() -> Iterator[tuple[Path, dict[str, str]]]:
    pid = os.getppid()
    with suppress(OSError):
        while pid > 1:
            folder = Path(f"/proc/{pid}")
            status = process_status(pid)
            yield folder, status
            pid = int(status["PPid"])
