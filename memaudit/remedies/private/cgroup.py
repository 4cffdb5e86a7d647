"""The session's control group: it denies swap, and knows the processes and the cached pages."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from memaudit.errors import UnavailableError
from memaudit.linux.mounts import mount, mounts

_USUAL_ROOT = Path("/sys/fs/cgroup")
_SECONDS_FOR_SHARED_MEMORY = 10


class Cgroup(NamedTuple):
    folder: Path

    @classmethod
    def create(cls) -> Self:
        root = _root()
        if "memory" not in (root / "cgroup.controllers").read_text().split():
            raise UnavailableError(
                "cgroup v2 has no memory controller: boot with systemd.unified_cgroup_hierarchy=1"
            )
        (root / "cgroup.subtree_control").write_text("+memory")
        folder = root / f"memaudit-private-{os.urandom(4).hex()}"
        folder.mkdir()
        if (limit := folder / "memory.swap.max").exists():
            limit.write_text("0")
        elif Path("/proc/swaps").exists():
            folder.rmdir()
            raise UnavailableError("this kernel cannot deny a group swap: boot with swapaccount=1")
        return cls(folder)

    def join(self) -> None:
        (self.folder / "cgroup.procs").write_text("0")

    def processes(self) -> set[int]:
        return set(map(int, (self.folder / "cgroup.procs").read_text().split()))

    def shared_memory_is_freed(self) -> bool:
        """Waits, since the kernel frees an IPC namespace some time after its last process."""
        deadline = time.monotonic() + _SECONDS_FOR_SHARED_MEMORY
        while self._bytes_of("shmem"):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def evict(self) -> bool:
        """Reclaim the cache that the group brought in, and say whether all of it went."""
        # Unlike memory.max, this never logs that the group is out of memory.
        (self.folder / "memory.high").write_text("0")
        return not self._bytes_of("file")

    def remove(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()

    def _bytes_of(self, name: str) -> int:
        lines = (self.folder / "memory.stat").read_text().splitlines()
        return int(dict(map(str.split, lines))[name])


def _root() -> Path:
    existing = mounts()
    for each in existing:
        if each.kind == "cgroup2":
            return each.path
    if any(each.path == _USUAL_ROOT for each in existing):
        raise UnavailableError("cgroup v2 is not mounted: mount it")
    mount("cgroup2", _USUAL_ROOT, "cgroup2")
    return _USUAL_ROOT
