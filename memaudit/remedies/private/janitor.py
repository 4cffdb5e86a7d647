"""A process apart that builds the session and erases it, even if memaudit itself is killed."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

import msgspec

from memaudit.errors import MemauditError
from memaudit.linux.c import check, libc
from memaudit.linux.this_process import end_with_parent, fork, set_name
from memaudit.linux.zeroing import current_zeroing
from memaudit.progress import Bar
from memaudit.remedies.private.cgroup import Cgroup
from memaudit.remedies.private.enclosure import NEW_PID, Built, Plan, build
from memaudit.remedies.private.opened import OpenedFiles
from memaudit.remedies.wipe import drop_caches, wipe, wipe_huge_pools

_TICK_SECONDS = 0.1


class Started(msgspec.Struct, tag=True):
    cgroup: str
    first_pid: int


class Erased(msgspec.Struct, tag=True):
    doubts: list[str]


class Failed(msgspec.Struct, tag=True):
    reason: str


Message = Started | Built | Erased | Failed
M = TypeVar("M", Started, Built, Erased)


class Janitor:
    """Make it before any secret is in this process: it is a fork."""

    def __init__(self, plan: Plan, bar: Bar) -> None:
        self._line, far_end = Pipe()

        def detach() -> bool:
            self._line.close()
            os.setsid()
            return bool(fork(partial(_reporting, far_end, partial(_work, plan, bar, far_end))))

        # A grandchild, so that waiting for the command's processes does not wait for it.
        os.waitpid(fork(detach), 0)
        far_end.close()

    def expect(self, kind: type[M]) -> M:
        try:
            message = msgspec.msgpack.decode(self._line.recv_bytes(), type=Message)
        except (EOFError, ConnectionError):
            message = Failed("the session's janitor was killed: run `memaudit wipe`")
        if isinstance(message, Failed):
            raise MemauditError(message.reason)
        assert isinstance(message, kind)
        return message

    def begin(self) -> None:
        """From now on there is something to erase."""
        self._line.send_bytes(b"begin")

    def erase(self) -> list[str]:
        """Kills what still runs. Returns the doubts that all was erased."""
        with suppress(ConnectionError):
            self._line.send_bytes(b"end")
        while not self._line.poll(_TICK_SECONDS):
            # A PID namespace cannot end while a child of ours in it waits to be reaped.
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
        return self.expect(Erased).doubts


@contextmanager
def children_in(pid_namespace: int | None) -> Iterator[None]:
    """Processes started in this block belong to that process's PID namespace, or to a new one."""
    with Path("/proc/self/ns/pid").open("rb", 0) as own:
        if pid_namespace is None:
            check(libc.unshare(NEW_PID), "a new PID namespace")
        else:
            join_namespace(pid_namespace, "pid")
        try:
            yield
        finally:
            check(libc.setns(own.fileno(), NEW_PID), "our own PID namespace")


def join_namespace(pid: int, kind: str) -> None:
    with Path(f"/proc/{pid}/ns/{kind}").open("rb", 0) as namespace:
        check(libc.setns(namespace.fileno(), 0), f"the session's {kind} namespace")


def _send(line: Connection, message: Message) -> None:
    with suppress(ConnectionError):
        line.send_bytes(msgspec.msgpack.encode(message))


def _reporting(line: Connection, task: Callable[[], None]) -> bool:
    try:
        task()
    except MemauditError as error:
        _send(line, Failed(str(error)))
    except OSError as error:
        _send(line, Failed(f"the private session failed at {error.filename}: {error.strerror}"))
    except Exception as error:
        # Without an answer, memaudit would wait for ever.
        _send(line, Failed(f"internal error in the private session ({error!r}): report it"))
    return True


def _work(plan: Plan, bar: Bar, line: Connection) -> None:
    set_name("memaudit-clean")
    # A handler, unlike SIG_IGN, is not passed on to the servers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    kernel_erases = current_zeroing().erases_freed_pages
    opened = OpenedFiles()
    cgroup = Cgroup.create()
    try:
        began = _hold_session(plan, cgroup, opened, line)
        doubts = _erase(plan, cgroup, opened, bar, kernel_erases) if began else []
    finally:
        cgroup.remove()
    # All is erased, so the user need not wait for this process's own exit.
    os.nice(19)
    _send(line, Erased(doubts))


def _hold_session(plan: Plan, cgroup: Cgroup, opened: OpenedFiles, line: Connection) -> bool:
    """Until it is to end, or memaudit is gone. True if the command was started."""
    go, opener = os.pipe()

    def first_process() -> None:
        end_with_parent(signal.SIGKILL)
        os.read(go, 1)
        cgroup.join()
        built = build(plan)
        opened.watch_own_mounts()
        _send(line, built)
        line.close()
        while True:
            signal.pause()

    with children_in(None):
        pid = fork(partial(_reporting, line, first_process))
    began = False
    try:
        _send(line, Started(str(cgroup.folder), pid))
        os.write(opener, b"!")
        with suppress(EOFError, ConnectionError):
            while _next_order(line, opened) == b"begin":
                began = True
    finally:
        opened.collect()
        # The kernel ends a PID namespace, and all in it, with its first process.
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        # An event that is still queued would keep the overlay alive.
        opened.collect()
    return began


def _next_order(line: Connection, opened: OpenedFiles) -> bytes:
    opened.collect_until(line.fileno())
    return line.recv_bytes()


def _erase(
    plan: Plan, cgroup: Cgroup, opened: OpenedFiles, bar: Bar, kernel_erases: bool
) -> list[str]:
    doubts = []
    if not cgroup.shared_memory_is_freed():
        doubts.append("shared memory of the session is still held from outside it")
    if plan.keep:
        os.sync()
    if not kernel_erases:
        return doubts + wipe(bar).doubts
    opened.evict()
    if not (opened and cgroup.evict()):
        drop_caches()
    return doubts + wipe_huge_pools()
