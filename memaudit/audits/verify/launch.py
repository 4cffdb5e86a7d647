"""Start a command with no copy of its arguments outside a locked buffer."""

import ctypes
import fcntl
import os
import signal
import termios
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NoReturn

from memaudit.audits.invoker import sudo_invoker
from memaudit.buffer import LockedBuffer
from memaudit.errors import MemauditError
from memaudit.linux.c import libc

Text = Sequence[bytes | memoryview]
"""One argument or variable, in parts."""


class Launch:
    def __init__(self, command: Sequence[str]) -> None:
        self.program = command[0]
        self.invoker = sudo_invoker()
        self.arguments: list[Text] = [[os.fsencode(each)] for each in command]
        inherited = self.invoker.environment if self.invoker else os.environb
        self.environment: dict[bytes, Text] = {key: [value] for key, value in inherited.items()}
        self.streams: dict[int, int] = {}
        """Our descriptor for each standard stream that is not inherited."""
        self.own_terminal = False
        """Standard input is to be its controlling terminal."""
        self.confine: Callable[[], None] = lambda: None
        """Runs in the new process, while it is still root."""

    def start(self, before_exec: Callable[[int], None]) -> int:
        with ExitStack() as resources:
            variables = [[key, b"=", *value] for key, value in self.environment.items()]
            argv, envp = (_c_strings(texts, resources) for texts in (self.arguments, variables))
            gate, opener = os.pipe()
            failure, complaint = os.pipe()
            if (pid := os.fork()) == 0:
                os.close(opener)
                self._become_command(gate, complaint, argv, envp)
            os.close(gate)
            os.close(complaint)
            try:
                before_exec(pid)
                os.write(opener, b"!")
                # Wiping the arguments any earlier would leave the child its own copy of them.
                error = os.read(failure, 16)
            finally:
                os.close(opener)
                os.close(failure)
        if error:
            raise MemauditError(f"cannot run {self.program}: {os.strerror(int(error))}")
        return pid

    def _become_command(self, gate: int, complaint: int, argv: object, envp: object) -> NoReturn:
        error = 0
        try:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            for stream, descriptor in self.streams.items():
                os.dup2(descriptor, stream)
            if self.own_terminal:
                os.setsid()
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            if os.read(gate, 1):
                self.confine()
                if self.invoker:
                    self.invoker.become()
                # execvpe searches our own PATH.
                os.environb[b"PATH"] = b"".join(
                    self.environment.get(b"PATH", [os.defpath.encode()])
                )
                libc.execvpe(os.fsencode(self.program), argv, envp)
                error = ctypes.get_errno()
        except OSError as failure:
            error = failure.errno or 0
        finally:
            os.write(complaint, b"%d" % error)
            os._exit(127)


def _c_strings(texts: Sequence[Text], resources: ExitStack) -> object:
    size = sum(len(part) for text in texts for part in text) + len(texts)
    buffer = resources.enter_context(LockedBuffer(size))
    pointers, position = [], 0
    for text in texts:
        pointers.append(buffer.address + position)
        for part in text:
            buffer.view[position : position + len(part)] = part
            position += len(part)
        position += 1
    return (ctypes.c_void_p * (len(pointers) + 1))(*pointers, None)
