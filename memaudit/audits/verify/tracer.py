"""Follow a command and all that it starts, and hold each process while its memory is read."""

import os
import signal
from collections.abc import Callable

from memaudit.audits.verify import ptrace
from memaudit.audits.verify.handoff import handoff_doubt
from memaudit.audits.verify.traced import Process
from memaudit.linux.processes import process_status
from memaudit.ranges import Range

_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# 32-bit x86 programs make these through two system calls (linux/net.h, linux/ipc.h).
_SOCKETCALL_CONNECT, _IPC_SHMDT = 3, 22
_SOCKADDR_LIMIT = 128
_CLONE_VFORK = 0x4000


class Tracer:
    """`inspect` is also told whether only the pages that no other process maps are going."""

    def __init__(
        self,
        inspect: Callable[[Process, bool], None],
        inspect_released: Callable[[Process, Range], None],
    ) -> None:
        self._inspect, self._inspect_released = inspect, inspect_released
        self._processes: dict[int, Process] = {}
        self._by_thread: dict[int, Process] = {}
        self._leaving_alone: set[int] = set()
        self._held: list[int] = []
        """The threads that wait their turn to execute a program."""
        self._first_pid = 0
        self._watching = True
        self.doubts: list[str] = []

    def attach(self, pid: int) -> None:
        self._first_pid = pid
        ptrace.seize(pid)

    def on_event(self, tid: int, status: int) -> None:
        if tid in self._held:
            self._held.remove(tid)
        self._handle(tid, status)
        while self._held and not self._must_wait():
            first = self._held.pop(0)
            if self._watching:
                self._on_stop(first, 0)
            ptrace.resume(first, 0, watch_calls=self._watching)

    def _must_wait(self) -> bool:
        """Were two forked children to execute at once, each would leave a page to the other."""
        return self._watching and any(
            each.executing and each.memory == "forked" for each in self._processes.values()
        )

    def _handle(self, tid: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            self._on_gone(tid)
            return
        stop_signal, event = os.WSTOPSIG(status), status >> 16
        if event == ptrace.EVENT_STOP and stop_signal in _JOB_CONTROL:
            ptrace.stay_stopped(tid)
            return
        if self._watching:
            self._on_stop(tid, event)
        if tid in self._held:
            return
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
        if not event:
            # Whatever call this thread was in has returned.
            process.lending.discard(tid)
            if process.executing == tid:
                process.executing = 0
        if event == ptrace.EVENT_EXEC:
            if process.memory != "borrowed" and not process.executing:
                self.doubts.append(f"{process.label} ran another program before it was inspected")
            process.open()
            process.stack_pointers = {tid: stop.stack_pointer}
            process.memory, process.inspected = "own", False
            process.executing = process.heap_end = 0
        elif event == ptrace.EVENT_EXIT:
            is_last = tid not in self._leaving_alone or len(process.stack_pointers) == 1
            if is_last and process.executing in (0, tid):
                self._inspect_once(process)
            del process.stack_pointers[tid]
        elif stop.call:
            self._on_call(process, tid, stop.call, stop.arguments)

    def _on_call(self, process: Process, tid: int, call: str, arguments: list[int]) -> None:
        if call == "exit":
            self._leaving_alone.add(tid)
        elif call in ("vfork", "clone", "clone3"):
            flags = arguments[0]
            if call == "clone3":
                flags = int.from_bytes(process.read(arguments[0], 8), "little")
            if call == "vfork" or flags & _CLONE_VFORK:
                process.lending.add(tid)
        elif call in ("execve", "execveat"):
            # A search along PATH tries many names, and only the last discards this memory.
            may_run = call == "execveat" or process.can_run(arguments[0])
            if may_run and process.memory == "forked" and self._must_wait():
                self._held.append(tid)
            elif may_run and process.memory != "borrowed":
                self._inspect(process, process.memory == "forked")
                process.executing = tid
        elif call == "socketcall" and arguments[0] == _SOCKETCALL_CONNECT:
            own = memoryview(process.read(arguments[1], 12).ljust(12, b"\0")).cast("I")
            self._on_call(process, tid, "connect", own.tolist())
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
                status = process_status(tid)
            except OSError:
                return None
            if (pid := int(status["Tgid"])) not in self._processes:
                self._processes[pid] = self._new_process(pid, int(status["PPid"]))
            self._by_thread[tid] = self._processes[pid]
        return self._by_thread[tid]

    def _new_process(self, pid: int, parent_pid: int) -> Process:
        process = Process(pid, memory="forked")
        parent = self._processes.get(parent_pid)
        # The first process is a copy of this one, and holds nothing of the command's.
        if pid == self._first_pid or (parent and parent.lending):
            process.memory = "borrowed"
        process.open()
        return process

    def _inspect_once(self, process: Process) -> None:
        if not process.inspected:
            process.inspected = True
            self._inspect(process, False)

    def _on_gone(self, tid: int) -> None:
        self._by_thread.pop(tid, None)
        self._leaving_alone.discard(tid)
        if process := self._processes.pop(tid, None):
            process.close()
            if self._watching and not process.inspected:
                self.doubts.append(f"{process.label} ended before it could be inspected")
