"""The files that a session opens, so that their cache can go even if it was there before."""

import ctypes
import os
import select
import stat
import struct
from contextlib import suppress
from pathlib import Path

from memaudit.linux.c import libc
from memaudit.linux.mounts import mounts

_CLOSE_ON_EXEC, _NON_BLOCKING, _UNLIMITED_QUEUE = 0x1, 0x2, 0x10
_ADD_MARK, _WHOLE_MOUNT, _OPEN = 0x1, 0x10, 0x20
_WORKING_FOLDER = -100
_EVENT_DESCRIPTOR = struct.Struct("=16xi4x")
_EVENTS_PER_READ = 128


class OpenedFiles:
    """Make it outside the session. Without fanotify, it is false and notices nothing."""

    def __init__(self) -> None:
        flags = _CLOSE_ON_EXEC | _NON_BLOCKING | _UNLIMITED_QUEUE
        self._queue: int = libc.fanotify_init(flags, os.O_RDONLY | os.O_NONBLOCK)
        self._paths: set[str] = set()

    def __bool__(self) -> bool:
        return self._queue >= 0

    def watch_own_mounts(self) -> None:
        """Call it inside the session, where every path is the host's too."""
        for each in mounts():
            if each.path.parts[1:2] in (("proc",), ("sys",), ("dev",)):
                continue
            mask, path = ctypes.c_uint64(_OPEN), bytes(each.path)
            libc.fanotify_mark(self._queue, _ADD_MARK | _WHOLE_MOUNT, mask, _WORKING_FOLDER, path)

    def collect_until(self, wake_up: int) -> None:
        """Until that descriptor can be read."""
        while self and wake_up not in select.select([wake_up, self._queue], [], [])[0]:
            self.collect()

    def collect(self) -> None:
        while self:
            try:
                events = os.read(self._queue, _EVENTS_PER_READ * _EVENT_DESCRIPTOR.size)
            except BlockingIOError:
                return
            except OSError:
                continue  # The kernel could not open that one file for us, and has dropped it.
            for (descriptor,) in _EVENT_DESCRIPTOR.iter_unpack(events):
                with suppress(OSError):
                    self._paths.add(str(Path(f"/proc/self/fd/{descriptor}").readlink()))
                os.close(descriptor)

    def evict(self) -> None:
        """Pages that are dirty, or that another program has mapped, stay."""
        for path in self._paths:
            with suppress(OSError):
                if stat.S_ISREG(os.lstat(path).st_mode):
                    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                    os.close(descriptor)
