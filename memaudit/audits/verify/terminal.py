"""A pseudo-terminal between the command and the user: to watch its output, and to type."""

import fcntl
import os
import re
import select
import struct
import termios
import time
import tty
from contextlib import ExitStack, suppress
from pathlib import Path

from memaudit.audits.verify.canary import unread_bytes
from memaudit.audits.verify.launch import Launch
from memaudit.buffer import LockedBuffer
from memaudit.files import write_all
from memaudit.linux.processes import descendants
from memaudit.units import KIB

_BLOCK = 4 * KIB
_QUIET_SECONDS = 0.15
_PROMPT_LIMIT = 3
# Where the kernel parks a task that reads a terminal, and one that may be polling it.
_READING = re.compile("wait_woken|n_tty_read")
_POLLING = re.compile("poll|select|^0$")


class Terminal(ExitStack):
    """Everything passes through a locked buffer, since a program may print its secrets."""

    def __init__(self, output: int, awaited: bytes | None, line: memoryview | None) -> None:
        super().__init__()
        self._output, self._line = output, line
        self._awaited = re.compile(re.escape(awaited)) if awaited else None
        self._overlap = len(awaited or b"")
        self.seen = False
        """The awaited text has appeared."""
        self._buffer = self.enter_context(LockedBuffer(self._overlap + _BLOCK)).view
        self._master, self._slave = os.openpty()
        self.callback(self._close)
        # Each read then starts with a byte that tells of discarded input.
        fcntl.ioctl(self._master, termios.TIOCPKT, struct.pack("i", 1))
        self.descriptors = [self._master]
        self._last_output = time.monotonic()
        self._mid_line = self._spoke = False
        self._typed = 0
        self._was_read = self._ignored = False
        self._waits_when_typed: list[str] = []
        self._echo = memoryview(b"")

    def attach(self, launch: Launch) -> None:
        launch.streams |= {1: self._slave, 2: self._slave}
        if launch.invoker:
            os.fchown(self._slave, launch.invoker.uid, -1)
        with suppress(termios.error):
            termios.tcsetwinsize(self._slave, termios.tcgetwinsize(self._output))
        if self._line is not None:
            launch.streams[0], launch.own_terminal = self._slave, True
            self.descriptors.append(0)
        if self._line is not None and os.isatty(0):
            self.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0)
        else:
            # Line ends are left to whatever finally shows them.
            settings = termios.tcgetattr(self._slave)
            settings[tty.OFLAG] &= ~termios.OPOST
            termios.tcsetattr(self._slave, termios.TCSANOW, settings)

    def relay(self) -> None:
        """Pass on whatever is waiting, and type if the command asks."""
        is_gone = self._typed and not self._unread()
        while select.select([self._master], [], [], 0)[0] and self._relay_output():
            if self.seen and self._awaited:
                self._awaited = None
                return
        self._was_read |= bool(is_gone and self._typed)
        if self._typed and not (self._was_read or self._ignored):
            self._ignored = self._sleeps_through_input()
        if 0 in self.descriptors and self._may_pass_input() and select.select([0], [], [], 0)[0]:
            self._relay_input()
        if self._line is not None and self._is_prompting():
            write_all(self._master, self._line)
            self._typed, self._spoke = self._typed + 1, False
            if self._mode() & termios.ECHO:
                self._echo = self._line[:-1]

    def waiting_on(self) -> list[int]:
        return self.descriptors if self._may_pass_input() else [self._master]

    def doubts(self) -> list[str]:
        if self._line is None or self._was_read or (self._typed and not self._unread()):
            return []
        return ["the command never read the canary from its terminal"]

    def _may_pass_input(self) -> bool:
        """Input from a file or a pipe would otherwise answer the prompt in the canary's place."""
        return self._was_read or os.isatty(0)

    def _relay_output(self) -> bool:
        fresh = self._buffer[self._overlap :]
        status = bytearray(1)
        count = os.readv(self._master, [status, fresh]) - 1
        if status[0] & termios.TIOCPKT_FLUSHREAD and self._ignored and not self._was_read:
            self._typed, self._ignored = 0, False
        if count <= 0:
            return bool(status[0])
        for index in range(count):
            if not self._echo:
                break
            if fresh[index] == self._echo[0]:
                fresh[index], self._echo = ord("*"), self._echo[1:]
        with suppress(BrokenPipeError):
            write_all(self._output, fresh[:count])
        self.seen |= bool(
            self._awaited and self._awaited.search(self._buffer, 0, self._overlap + count)
        )
        self._mid_line = fresh[count - 1] != ord("\n")
        self._spoke |= any(byte > ord(" ") for byte in fresh[:count])
        self._last_output = time.monotonic()
        self._buffer[: self._overlap] = self._buffer[count : count + self._overlap]
        return True

    def _relay_input(self) -> None:
        keys = self._buffer[self._overlap :][:256]
        if count := os.readv(0, [keys]):
            write_all(self._master, keys[:count])
        else:
            self.descriptors.remove(0)

    def _is_prompting(self) -> bool:
        """Typing any earlier loses the canary: password prompts discard what came before."""
        if time.monotonic() - self._last_output < _QUIET_SECONDS or self._unread():
            return False
        hidden = not self._mode() & termios.ECHO
        asks_again = hidden and self._spoke and self._mode() & termios.ICANON
        may_type = not self._typed or (asks_again and self._typed < _PROMPT_LIMIT)
        if not may_type and 0 in self.descriptors:
            return False
        waits = self._waits_when_typed = _wait_channels()
        reading = any(map(_READING.search, waits))
        if not may_type and reading:
            # Our own input has ended, so the command's does too.
            write_all(self._master, termios.tcgetattr(self._slave)[tty.CC][termios.VEOF])
            self._last_output = time.monotonic()
        polling = (hidden or self._mid_line) and any(map(_POLLING.search, waits))
        return bool(may_type and (reading or polling))

    def _sleeps_through_input(self) -> bool:
        """Then it was waiting for something else, and may discard the canary before it asks."""
        return self._unread() and _wait_channels() == self._waits_when_typed and self._unread()

    def _mode(self) -> int:
        return int(termios.tcgetattr(self._slave)[tty.LFLAG])

    def _unread(self) -> bool:
        # Polling makes the kernel deliver what is still on its way.
        select.select([self._slave], [], [], 0)
        return unread_bytes(self._slave) > 1

    def _close(self) -> None:
        """Push blanks through the kernel's buffers for this terminal, which keep what passed."""
        if self._typed:
            tty.setraw(self._slave)
            settings = termios.tcgetattr(self._slave)
            settings[tty.LFLAG] |= termios.ECHO
            termios.tcsetattr(self._slave, termios.TCSANOW, settings)
            for _ in range(8):
                # After a longer write the kernel would free its first buffer unwiped.
                write_all(self._master, b" " * KIB)
                while ready := select.select([self._master, self._slave], [], [], 0.02)[0]:
                    os.readv(ready[0], [self._buffer])
        os.close(self._slave)
        os.close(self._master)


def _wait_channels() -> list[str]:
    waits = []
    for pid in descendants(os.getpid()):
        for thread in Path(f"/proc/{pid}/task").glob("*"):
            with suppress(OSError):
                if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"S"):
                    waits.append((thread / "wchan").read_text())
    return waits
