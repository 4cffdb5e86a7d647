"""Follow a command and all that it starts, and hold each process while its memory is read."""

import mmap
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from memaudit.audits.verify import ptrace
from memaudit.audits.verify.handoff import handoff_doubt
from memaudit.capture.process import ProcessFiles
from memaudit.errors import MemauditError
from memaudit.linux.processes import name_of, process_status
from memaudit.ranges import Range

_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MADV_DONTNEED_LOCKED, _MAP_FIXED, _MREMAP_FIXED = 24, 0x10, 2
_DISCARDING = (mmap.MADV_DONTNEED, mmap.MADV_FREE, mmap.MADV_REMOVE, _MADV_DONTNEED_LOCKED)
_READING = ("read", "readv", "pread64", "recvfrom", "recvmsg")
# 32-bit x86 programs make these through two system calls (linux/net.h, linux/ipc.h).
_SOCKETCALLS = {3: "connect", 10: "recvfrom", 12: "recvfrom", 17: "recvmsg"}
_IPC_SHMDT = 22
_SOCKADDR_LIMIT = 128
_PATH_LIMIT = 4096


@dataclass
class Process:
    pid: int
    name: str = ""
    files: ProcessFiles | None = None
    """Opened at once: a program that guards its secrets soon forbids that."""
    stack_pointers: dict[int, int] = field(default_factory=dict)
    """By thread, as of its last stop."""
    has_own_data: bool = False
    """Until it reads or executes a program, a child holds only what its parent does."""
    inspected: bool = False
    inspected_for_exec: bool = False
    heap_end: int = 0

    @property
    def label(self) -> str:
        return f"{self.name} (pid {self.pid})"

    def open(self) -> None:
        self.close()
        self.name = name_of(self.pid)
        with suppress(MemauditError):
            self.files = ProcessFiles(self.pid, "r+b")

    def close(self) -> None:
        if self.files:
            self.files.close()
        self.files = None

    def read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            return os.pread(self.files.memory, size, address) if self.files else b""
        return b""

    def can_run(self, path_address: int) -> bool:
        path = os.fsdecode(self.read(path_address, _PATH_LIMIT).partition(b"\0")[0])
        # Its root need not be ours, and a guarded process hides it.
        starts = (f"/proc/{self.pid}/root", "") if path[:1] == "/" else (f"/proc/{self.pid}/cwd/",)
        return any(os.access(start + path, os.X_OK) for start in starts)

    def about_to_release(self, call: str, arguments: list[int]) -> Iterator[Range]:
        """The memory whose contents this call discards."""
        address, size, third, flags, target = arguments[:5]
        discards = {"munmap": True, "madvise": third in _DISCARDING, "mmap": flags & _MAP_FIXED}
        if discards.get(call):
            yield Range(address, address + size)
        elif call == "brk" and address:
            end, self.heap_end = self.heap_end, address
            if address < end:
                yield Range(address, end)
        elif call == "mremap":
            if third < size:
                yield Range(address + third, address + size)
            if flags & _MREMAP_FIXED:
                yield Range(target, target + third)
        elif call == "shmdt" and self.files:
            with suppress(OSError):
                yield from [each for each in self.files.mappings() if each.start == address]


class Tracer:
    def __init__(
        self, inspect: Callable[[Process], None], inspect_released: Callable[[Process, Range], None]
    ) -> None:
        self._inspect, self._inspect_released = inspect, inspect_released
        self._processes: dict[int, Process] = {}
        self._by_thread: dict[int, Process] = {}
        self._leaving_alone: set[int] = set()
        self._first_pid = 0
        self._watching = True
        self.doubts: list[str] = []

    def attach(self, pid: int) -> None:
        self._first_pid = pid
        ptrace.seize(pid)

    def on_event(self, tid: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            self._on_gone(tid)
            return
        stop_signal, event = os.WSTOPSIG(status), status >> 16
        if event == ptrace.EVENT_STOP and stop_signal in _JOB_CONTROL:
            ptrace.stay_stopped(tid)
            return
        if self._watching:
            self._on_stop(tid, event)
        is_signal = not event and stop_signal != ptrace.SYSCALL_STOP
        ptrace.resume(tid, stop_signal if is_signal else 0, watch_calls=self._watching)

    def inspect_all(self) -> None:
        """Now, and never again. Those that run are held at their next system call."""
        if self._watching:
            for process in self._processes.values():
                self._inspect_once(process)
        self._watching = False

    def _on_stop(self, tid: int, event: int) -> None:
        if (stop := ptrace.look(tid)) is None or (process := self._process_of(tid)) is None:
            return
        process.stack_pointers[tid] = stop.stack_pointer
        if event == ptrace.EVENT_EXEC:
            if process.has_own_data and not process.inspected_for_exec:
                self.doubts.append(f"{process.label} ran another program before it was inspected")
            process.open()
            process.stack_pointers = {tid: stop.stack_pointer}
            process.has_own_data, process.heap_end = True, 0
            process.inspected = process.inspected_for_exec = False
        elif event == ptrace.EVENT_EXIT:
            if tid not in self._leaving_alone or len(process.stack_pointers) == 1:
                self._inspect_once(process)
            del process.stack_pointers[tid]
        elif stop.call:
            self._on_call(process, tid, stop.call, stop.arguments)

    def _on_call(self, process: Process, tid: int, call: str, arguments: list[int]) -> None:
        if call == "exit":
            self._leaving_alone.add(tid)
        elif call in _READING:
            # The first process is a copy of this one, and reads only its signal to start.
            process.has_own_data |= process.pid != self._first_pid
        elif call in ("execve", "execveat"):
            # A search along PATH tries many names, and only the last discards this memory.
            if process.has_own_data and (call == "execveat" or process.can_run(arguments[0])):
                self._inspect(process)
                process.inspected_for_exec = True
        elif call == "socketcall" and arguments[0] in _SOCKETCALLS:
            own = memoryview(process.read(arguments[1], 12).ljust(12, b"\0")).cast("I")
            self._on_call(process, tid, _SOCKETCALLS[arguments[0]], own.tolist())
        elif call == "ipc" and arguments[0] == _IPC_SHMDT:
            self._on_call(process, tid, "shmdt", [arguments[4], 0, 0, 0, 0])
        elif call == "connect":
            address = process.read(arguments[1], min(arguments[2], _SOCKADDR_LIMIT))
            self.doubts += filter(None, [handoff_doubt(process.pid, address, self._processes)])
        else:
            for area in process.about_to_release(call, arguments):
                self._inspect_released(process, area)

    def _process_of(self, tid: int) -> Process | None:
        if tid not in self._by_thread:
            try:
                pid = int(process_status(tid)["Tgid"])
            except OSError:
                return None
            if pid not in self._processes:
                self._processes[pid] = Process(pid)
                self._processes[pid].open()
            self._by_thread[tid] = self._processes[pid]
        return self._by_thread[tid]

    def _inspect_once(self, process: Process) -> None:
        if not process.inspected:
            process.inspected = True
            self._inspect(process)

    def _on_gone(self, tid: int) -> None:
        self._by_thread.pop(tid, None)
        self._leaving_alone.discard(tid)
        if process := self._processes.pop(tid, None):
            process.close()
            if self._watching and not process.inspected:
                self.doubts.append(f"{process.label} ended before it could be inspected")
