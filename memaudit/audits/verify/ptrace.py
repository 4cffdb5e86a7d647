"""As much of ptrace(2) as holding a process at its exit takes."""

import ctypes
import os
import struct
from typing import NamedTuple

from memaudit.errors import UnavailableError
from memaudit.linux.c import libc

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_STOP = 1, 2, 3, 4, 6, 128
SYSCALL_STOP = 0x85
WAIT_FOR_THREADS = 0x40000000

_CONT, _SYSCALL = 7, 24
_SEIZE, _LISTEN, _GET_SYSCALL_INFO = 0x4206, 0x4208, 0x420E
_MARK_SYSCALL_STOPS = 1
_EVENTS = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT)
_INFO = struct.Struct("=B3xI8xQQ6Q8x")
_ENTRY = 1
# As AUDIT_ARCH: x86-64, arm64, i386, arm. The 32-bit ones call their mmap mmap2.
_ARCHITECTURES = (0xC000003E, 0xC00000B7, 0x40000003, 0x40000028)
_CALL_NUMBERS: dict[str, tuple[int | None, ...]] = {
    "brk": (12, 214, 45, 45),
    "clone": (56, 220, 120, 120),
    "clone3": (435, 435, 435, 435),
    "connect": (42, 203, 362, 283),
    "execve": (59, 221, 11, 11),
    "execveat": (322, 281, 358, 387),
    "exit": (60, 93, 1, 1),
    "ipc": (None, None, 117, None),
    "madvise": (28, 233, 219, 220),
    "mmap": (9, 222, 192, 192),
    "mremap": (25, 216, 163, 163),
    "munmap": (11, 215, 91, 91),
    "shmdt": (67, 197, 398, 306),
    "socketcall": (None, None, 102, None),
    "vfork": (58, None, 190, 190),
}
_CALL_NAMES = {
    key: name
    for name, numbers in _CALL_NUMBERS.items()
    for key in zip(_ARCHITECTURES, numbers, strict=True)
}

libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
libc.ptrace.restype = ctypes.c_long
_info = ctypes.create_string_buffer(_INFO.size)


class Stop(NamedTuple):
    stack_pointer: int
    call: str | None
    """The system call that it is entering, if that is one of interest."""
    arguments: list[int]


def seize(pid: int) -> None:
    options = _MARK_SYSCALL_STOPS | sum(1 << event for event in _EVENTS)
    if libc.ptrace(_SEIZE, pid, None, options):
        reason = os.strerror(ctypes.get_errno())
        raise UnavailableError(f"cannot trace the command ({reason}): allow ptrace, or use --lab")


def look(tid: int) -> Stop | None:
    """None if it was killed meanwhile."""
    if libc.ptrace(_GET_SYSCALL_INFO, tid, _INFO.size, _info) <= 0:
        return None
    kind, architecture, stack_pointer, number, *arguments = _INFO.unpack(_info)
    call = _CALL_NAMES.get((architecture, number)) if kind == _ENTRY else None
    return Stop(stack_pointer, call, arguments)


# A thread can be killed at any moment. These then fail, and waiting reports its end.


def resume(tid: int, signal: int = 0, *, watch_calls: bool) -> None:
    libc.ptrace(_SYSCALL if watch_calls else _CONT, tid, None, signal)


def stay_stopped(tid: int) -> None:
    libc.ptrace(_LISTEN, tid, None, None)
