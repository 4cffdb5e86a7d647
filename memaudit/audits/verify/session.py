"""Run the command to its end, with its terminal and signals, and say when to look."""

import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from memaudit.audits.verify.canary import ByTerminal, Delivery
from memaudit.audits.verify.cushion import cushion
from memaudit.audits.verify.launch import Launch
from memaudit.audits.verify.ptrace import WAIT_FOR_THREADS
from memaudit.audits.verify.terminal import Terminal
from memaudit.audits.verify.tracer import Tracer
from memaudit.linux.processes import descendants, name_of
from memaudit.linux.this_process import adopt_orphans
from memaudit.result import Command
from memaudit.text import decode_name

CUT_SHORT = "a signal that was sent to memaudit cut the command short"
_TICK_SECONDS = 0.05
_GRACE_SECONDS = 2.0
_SIGNALLED = 128
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    delivery: Delivery | None = None
    when: str | float | None = None
    """Look when this text is printed, or after this many seconds, and not at the end."""
    output: int = 1
    """Where the command's standard output goes."""
    adjust: Callable[[Launch, ExitStack], None] | None = None


class Session:
    """`look` is called once: at the moment asked for, or else after the command has ended."""

    def __init__(self, request: Request, look: Callable[[], None], tracer: Tracer | None) -> None:
        self._request, self._look, self._tracer = request, look, tracer
        self._terminal: Terminal | None = None
        self._looked = False
        self._cushion = cushion()
        self._pid = 0
        self._status: int | None = None
        self._received: set[int] = set()
        self.doubts: list[str] = []

    def run(self) -> Command:
        request = self._request
        launch = Launch(request.command)
        launch.streams[1] = request.output
        # As our children, they cannot slip away unseen.
        adopt_orphans()
        with ExitStack() as resources:
            self._prepare(launch, resources)
            wake_up = resources.enter_context(self._signals())
            self._pid = launch.start(self._tracer.attach if self._tracer else lambda _: None)
            self._follow(wake_up)
            if not self._looked:
                self._note_doubts()
                self.doubts += [
                    f"{name_of(pid)} (pid {pid}) is still running, and may yet copy the secret"
                    for pid in descendants(os.getpid())
                ]
                if request.when is not None:
                    self.doubts.append("the command ended before the moment given by --when")
        if not self._looked:
            self._look()
        code = os.waitstatus_to_exitcode(self._status or 0)
        status = code if code >= 0 else _SIGNALLED - code
        if status - _SIGNALLED in self._received and not self._looked:
            self.doubts.append(CUT_SHORT)
        program = decode_name(os.fsencode(request.command[0]))
        return Command(program=program, exit_status=status)

    def _prepare(self, launch: Launch, resources: ExitStack) -> None:
        delivery, when = self._request.delivery, self._request.when
        if self._request.adjust:
            self._request.adjust(launch, resources)
        if delivery:
            resources.enter_context(delivery).prepare(launch)
        line = delivery.as_line().view if isinstance(delivery, ByTerminal) else None
        awaited = os.fsencode(when) if isinstance(when, str) else None
        if line or awaited:
            self._terminal = resources.enter_context(Terminal(self._request.output, awaited, line))
            self._terminal.attach(launch)

    def _follow(self, wake_up: int) -> None:
        began, deadline = time.monotonic(), float("inf")
        while time.monotonic() < deadline:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | WAIT_FOR_THREADS)
            except ChildProcessError:
                break
            ended = pid == self._pid and not os.WIFSTOPPED(status)
            if ended:
                self._cushion.close()
            # Before it resumes: a traced command is held in the very write that is awaited.
            if self._is_the_moment(time.monotonic() - began):
                self._note_doubts()
                self._looked = True
                self._look()
            if pid and self._tracer:
                self._tracer.on_event(pid, status)
            if ended:
                self._status, deadline = status, time.monotonic() + _GRACE_SECONDS
            if not pid:
                waiting = [wake_up, *(self._terminal.waiting_on() if self._terminal else ())]
                if wake_up in select.select(waiting, [], [], _TICK_SECONDS)[0]:
                    os.read(wake_up, 4096)
        if self._terminal:
            self._terminal.relay()

    def _is_the_moment(self, elapsed: float) -> bool:
        if self._terminal:
            self._terminal.relay()
        when = self._request.when
        if self._looked or when is None:
            return False
        return (
            bool(self._terminal and self._terminal.seen)
            if isinstance(when, str)
            else elapsed >= when
        )

    def _note_doubts(self) -> None:
        for part in (self._request.delivery, self._terminal):
            self.doubts += part.doubts() if part else []

    @contextmanager
    def _signals(self) -> Iterator[int]:
        """Signals are the command's while it runs. Yields a pipe that any signal wakes."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with ExitStack() as undo:
            undo.callback(os.close, reader)
            undo.callback(os.close, writer)
            undo.callback(
                signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            )
            undo.callback(
                signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, lambda *_: None)
            )
            for number in (signal.SIGTERM, signal.SIGHUP, *_FROM_KEYBOARD):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    undo.callback(signal.signal, number, signal.signal(number, self._pass_on))
            yield reader

    def _pass_on(self, number: int, _: object) -> None:
        if not self._pid or self._status is not None:
            return
        self._received.add(number)
        with suppress(OSError), open("/dev/tty", "rb", 0) as terminal:  # noqa: PTH123
            if number in _FROM_KEYBOARD and os.tcgetpgrp(terminal.fileno()) == os.getpgid(
                self._pid
            ):
                return
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)
