"""Run a command in a private session, as the user behind sudo."""

import gc
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from memaudit.audits.invoker import Invoker, sudo_invoker
from memaudit.audits.verify.canary import ByFile
from memaudit.audits.verify.launch import Launch
from memaudit.audits.verify.session import CUT_SHORT, Request, Session
from memaudit.errors import MemauditError
from memaudit.linux.access import require_root
from memaudit.linux.tools import require_tool
from memaudit.progress import Bar
from memaudit.remedies.private import servers
from memaudit.remedies.private.cgroup import Cgroup
from memaudit.remedies.private.enclosure import (
    HOST_VARIABLES,
    NAMESPACES,
    Built,
    Plan,
    forbid_core_dumps,
)
from memaudit.remedies.private.janitor import Janitor, Started, children_in, join_namespace
from memaudit.remedies.private.preload import scrub_library
from memaudit.result import Command
from memaudit.text import counted

_TICK_SECONDS = 0.1
_TICKS_BEFORE_TELLING = 10


class PrivateSession:
    """Enter it before any secret is in this process."""

    def __init__(
        self, keep: Sequence[Path], *, x11: bool, audio: bool, bar: Bar, say: Callable[[str], None]
    ) -> None:
        require_root("CAP_SYS_ADMIN")
        self._bar, self._say = bar, say
        self._notes: list[str] = []
        self._is_erased = False
        self.doubts: list[str] = []
        user = sudo_invoker() or Invoker(0, os.getgid(), os.getgroups(), dict(os.environb))
        kept = list(map(_existing, keep))
        self._plan = Plan(user=user, keep=kept, x11=x11, audio=audio, library=self._library())
        if x11:
            servers.x_server(self._plan.environment)
        if audio:
            require_tool("pulseaudio", "pulseaudio")

    def __enter__(self) -> Self:
        # The forks then share our pages, and our own exit has less to collect.
        gc.freeze()
        self._janitor = Janitor(self._plan, self._bar)
        started = self._janitor.expect(Started)
        self._cgroup, self._first_pid = Cgroup(Path(started.cgroup)), started.first_pid
        self._built = self._janitor.expect(Built)
        self._own_processes = self._cgroup.processes()
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def run(self, request: Request) -> Command:
        """Returns once its last process has ended, and the session has been erased."""
        for line in self._announcement():
            self._say(line)
        if isinstance(delivery := request.delivery, ByFile):
            delivery.detail = f"/proc/{self._first_pid}/root{Path(delivery.detail).absolute()}"
        self._janitor.begin()
        session = Session(replace(request, adjust=self._adjust), self._await_last_process, None)
        command = session.run()
        # However it ends, all of it is erased.
        self.doubts += [each for each in session.doubts if each != CUT_SHORT]
        self._erase()
        return command

    def _library(self) -> Path | None:
        try:
            return scrub_library()
        except MemauditError as error:
            self._notes.append(f"freed heap and dead stack are cleared only at the end: {error}")
            return None

    def _announcement(self) -> Iterator[str]:
        plan = self._plan
        kept = f", except to {', '.join(map(str, plan.keep))}" if plan.keep else ""
        yield f"Private session: all writes to files will be discarded{kept}."
        escapes = ["network packets", "what it prints"]
        if plan.x11 and plan.environment.get("DISPLAY"):
            escapes.append("shown pixels")
        if plan.audio and servers.host_sound_socket(plan.environment):
            escapes.append("played audio")
        yield f"These still reach the host: {', '.join(escapes)}."
        yield from (f"Note: {note}" for note in self._notes + self._built.notes)

    def _adjust(self, launch: Launch, resources: ExitStack) -> None:
        for name in HOST_VARIABLES:
            launch.environment.pop(name.encode(), None)
        launch.environment |= {name: [value] for name, value in self._built.variables.items()}
        launch.confine = partial(self._move_in, Path.cwd())
        resources.enter_context(children_in(self._first_pid))

    def _move_in(self, folder: Path) -> None:
        self._cgroup.join()
        forbid_core_dumps()
        for kind in NAMESPACES:
            join_namespace(self._first_pid, kind)
        os.chdir(folder)

    def _await_last_process(self) -> None:
        ticks = 0
        with suppress(KeyboardInterrupt):
            while others := self._cgroup.processes() - self._own_processes:
                if (ticks := ticks + 1) == _TICKS_BEFORE_TELLING:
                    waiting = counted(len(others), "process", "processes")
                    self._say(f"The session goes on with {waiting}. Ctrl-C ends it.")
                time.sleep(_TICK_SECONDS)

    def _erase(self) -> None:
        if not self._is_erased:
            self._is_erased = True
            self.doubts += self._janitor.erase()


def _existing(path: Path) -> Path:
    if not path.exists():
        raise MemauditError(f"there is no {path} to keep: create the file or folder first")
    if path.resolve() == Path("/"):
        raise MemauditError("keeping / would keep everything: name the folder to save files in")
    return path.resolve()
