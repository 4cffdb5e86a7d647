"""Processes, and what they have open."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import drgn
import numpy as np

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.walks import address_of, list_entries
from memaudit.result import Owner, OwnerKind

_PID_LIMIT = 1 << 22
_NAME_SIZE = 16


class Process(NamedTuple):
    pid: int
    name: str


class Thread(NamedTuple):
    process: Process
    task: drgn.Object


def held_by(processes: Iterable[Process], kind: OwnerKind, what: str, **details: Any) -> Owner:
    """An owner labelled like "vault (pid 304) heap". The lowest pid gives the name."""
    holders = sorted(set(processes))
    if not holders:
        return Owner(kind=kind, label=what, **details)
    pid, name = holders[0]
    others = f" and {len(holders) - 1} more" if len(holders) > 1 else ""
    pids = tuple(holder.pid for holder in holders)
    label = f"{name} (pid {pid}{others}) {what}"
    return Owner(kind=kind, label=label, pids=pids, process=name, **details)


class Tasks:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    @cached_property
    def threads(self) -> list[Thread]:
        kernel = self._kernel
        threads = []
        for leader in list_entries(
            kernel, kernel.program["init_task"].tasks, "task_struct", "tasks"
        ):
            with kernel.damage.tolerated("process"):
                process = self._process(leader)
                threads.append(Thread(process, leader))
                group = leader.signal.thread_head
                tasks = list_entries(kernel, group, "task_struct", "thread_node")
                threads += [
                    Thread(process, task)
                    for task in tasks
                    if task != leader and task.tgid == process.pid
                ]
        return threads

    @cached_property
    def by_address_space(self) -> dict[int, set[Process]]:
        """Keyed by `mm_struct`."""
        return self._by_pointer("mm")

    @cached_property
    def by_open_file(self) -> dict[int, set[Process]]:
        """Keyed by `struct file`."""
        users: dict[int, set[Process]] = defaultdict(set)
        for files, processes in self._by_pointer("files").items():
            with self._kernel.damage.tolerated("table of open files"):
                table = self._kernel.at("files_struct", files).fdt[0].read_()
                slots = self._kernel.memory.words(int(table.fd), int(table.max_fds))
                for file in slots[np.flatnonzero(slots)].tolist():
                    users[file] |= processes
        return dict(users)

    def files_released_by(self, function: str | None) -> list[tuple[drgn.Object, set[Process]]]:
        """Open files of one kind, with who has each open. None is for the functions of modules."""
        return [
            (self._kernel.at("file", file), self.by_open_file[file])
            for file in self._files_by_release.get(function, ())
        ]

    def files_by(self, member: str) -> dict[int, list[int]]:
        offset = self._kernel.offset("file", member)
        files = defaultdict(list)
        for file in self.by_open_file:
            with self._kernel.damage.tolerated("open file"):
                files[self._kernel.memory.word(file + offset)].append(file)
        return dict(files)

    @cached_property
    def _files_by_release(self) -> dict[str | None, list[int]]:
        kernel = self._kernel
        found: dict[str | None, list[int]] = defaultdict(list)
        for operations, files in self.files_by("f_op").items():
            with kernel.damage.tolerated("open file"):
                if release := int(kernel.at("file_operations", operations).release):
                    symbol = kernel.symbol_at(release)
                    found[symbol.name if symbol else None] += files
        return found

    def _by_pointer(self, member: str) -> dict[int, set[Process]]:
        offset = self._kernel.offset("task_struct", member)
        users = defaultdict(set)
        for process, task in self.threads:
            with self._kernel.damage.tolerated("process"):
                users[self._kernel.memory.word(task.value_() + offset)].add(process)
        users.pop(0, None)
        return dict(users)

    def _process(self, leader: drgn.Object) -> Process:
        pid = int(leader.tgid)
        if not 0 < pid <= _PID_LIMIT:
            raise UnreadableError("not a process")
        return Process(pid, self._kernel.memory.name(address_of(leader.comm), _NAME_SIZE))
