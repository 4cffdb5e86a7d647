"""The session's file tree: the host's, with every write going to a layer in RAM."""

import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from memaudit.linux import mounts
from memaudit.linux.c import check, libc
from memaudit.linux.mounts import Mount, mount

RUNTIME = Path("/run/memaudit-private")
"""The session's XDG_RUNTIME_DIR, which also holds what memaudit itself puts there."""

# The session gets one of its own, so the host's can be covered while the tree is built.
_STAGE = Path("/dev/shm")
_ROOT = _STAGE / "root"
_KERNELS_OWN = ("/dev", "/sys")
_FRESH = {"/proc": "proc", "/dev/shm": "tmpfs", "/dev/mqueue": "mqueue"}
_RESTRICTIONS = mounts.NO_SETUID | mounts.NO_DEVICES | mounts.NO_EXEC
_DETACH = 2


def enter_overlay(keep: Sequence[Path]) -> list[str]:
    """Call it in a new mount namespace. Returns notes on what could not be overlaid."""
    mount("none", Path("/"), flags=mounts.RECURSIVE | mounts.PRIVATE)
    existing = mounts.mounts()
    with ExitStack() as opened:
        kept = {path: _pinned(path, opened) for path in sorted(keep)}
        mount("session", _STAGE, "tmpfs", data="mode=700")
        _ROOT.mkdir()
        notes = [note for number, each in enumerate(existing) if (note := _mirror(each, number))]
        for name, kind in _FRESH.items():
            if (target := _inside(Path(name))).is_dir():
                mount(kind, target, kind, mounts.NO_SETUID | mounts.NO_DEVICES)
        _inside(RUNTIME).mkdir(parents=True, exist_ok=True)
        mount("session", _inside(RUNTIME), "tmpfs", mounts.NO_SETUID, "mode=700")
        for path, source in kept.items():
            _bind_kept(source, _inside(path))
    os.chdir(_ROOT)
    check(libc.pivot_root(b".", b"."), "pivot_root")
    check(libc.umount2(b".", _DETACH), "the host's root")
    os.chdir("/")
    return notes


def _mirror(host: Mount, number: int) -> str | None:
    path, target = host.path, _inside(host.path)
    if any(path.is_relative_to(each) for each in _FRESH) or host.kind == "autofs":
        return None
    try:
        flags = os.statvfs(path).f_flag
        is_folder = path.is_dir()
        target.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None  # A later mount hides it.
    except OSError as error:
        return f"{path} is left out: {error.strerror}"
    note = None
    is_kernels = any(path.is_relative_to(each) for each in _KERNELS_OWN)
    if not (is_kernels or flags & os.ST_RDONLY) and is_folder:
        try:
            _overlay(path, target, _STAGE / str(number), flags & _RESTRICTIONS)
            return None
        except OSError:
            if target == _ROOT:
                raise
            note = f"{path} is read-only, since {host.kind} takes no overlay"
    try:
        mount(path, target, flags=mounts.BIND)
    except OSError as error:
        return f"{path} is left out: {error.strerror}"
    if host.kind != "devpts":
        read_only = mounts.REMOUNT | mounts.BIND | mounts.READ_ONLY
        mount("none", target, flags=read_only | flags & _RESTRICTIONS)
    return note


def _overlay(lower: Path, target: Path, layer: Path, flags: int) -> None:
    upper, work = layer / "upper", layer / "work"
    for folder in (upper, work):
        folder.mkdir(parents=True)
    status = lower.stat()
    os.chown(upper, status.st_uid, status.st_gid)
    upper.chmod(stat.S_IMODE(status.st_mode))
    with ExitStack() as opened:
        layers = f"lowerdir={_pinned(lower, opened)},upperdir={upper},workdir={work}"
        mount("overlay", target, "overlay", flags, f"{layers},redirect_dir=on,index=off")


def _bind_kept(source: Path, target: Path) -> None:
    # Under /dev/shm, which starts empty, the place does not exist yet.
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    mount(source, target, flags=mounts.BIND | mounts.RECURSIVE)


def _pinned(path: Path, opened: ExitStack) -> Path:
    """A name for it that no mount can cover, and that needs no escaping in mount options."""
    descriptor = os.open(path, os.O_PATH)
    opened.callback(os.close, descriptor)
    return Path(f"/proc/self/fd/{descriptor}")


def _inside(path: Path) -> Path:
    return _ROOT / path.relative_to("/")
