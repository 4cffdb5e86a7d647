"""The limits that cgroup v2 puts on this process's memory."""

from functools import cache
from pathlib import Path

from memaudit.linux.mounts import mounts


def under_limits() -> int | None:
    """The bytes that can be taken before a limit, if there is one, makes the kernel reclaim."""
    left = (
        limit - int((group / "memory.current").read_text()) for group, limit in _limited_groups()
    )
    return min(left, default=None)


@cache
def _limited_groups() -> list[tuple[Path, int]]:
    root = next((each.path for each in mounts() if each.kind == "cgroup2"), None)
    if root is None:
        return []
    own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
    files = (
        root / each / f"memory.{name}" for each in (own, *own.parents) for name in ("high", "max")
    )
    limits = ((file.parent, file.read_text().strip()) for file in files if file.exists())
    return [(group, int(limit)) for group, limit in limits if limit != "max"]
