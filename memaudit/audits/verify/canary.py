"""A fresh secret, and the ways of handing it over that leave no copy of our own."""

import ctypes
import fcntl
import os
import select
import string
import sys
import termios
from contextlib import ExitStack, suppress
from pathlib import Path

from memaudit.audits.verify.launch import Launch, Text
from memaudit.buffer import LockedBuffer
from memaudit.errors import MemauditError
from memaudit.files import write_all
from memaudit.linux.c import libc
from memaudit.scanner.secrets.reading import Secrets

# Freeing a large chunk overwrites its first 32 bytes; a fragment must be left after that.
LENGTH = 48
PLACEHOLDER = b"{canary}"
# Letters and digits survive any shell, URL or password policy; 4 x 62 values avoid a bias.
_ALPHABET = (string.ascii_letters + string.digits).encode()
_UNBIASED = 4 * len(_ALPHABET)
_IN_ACCESS = 1


def make_canary(secrets: Secrets) -> memoryview:
    canary = secrets.allocate(LENGTH)
    for index in range(LENGTH):
        while (byte := os.urandom(1)[0]) >= _UNBIASED:
            pass
        canary[index] = _ALPHABET[byte % len(_ALPHABET)]
    secrets.add(canary, name="canary")
    return canary


def unread_bytes(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


class Delivery(ExitStack):
    """Closing it wipes what the delivery itself left."""

    def __init__(self, canary: memoryview, detail: str = "") -> None:
        super().__init__()
        self.canary, self.detail = canary, detail

    def prepare(self, launch: Launch) -> None:
        """Just before the command starts."""

    def doubts(self) -> list[str]:
        return []

    def as_line(self) -> LockedBuffer:
        line = self.enter_context(LockedBuffer(len(self.canary) + 1))
        line.view[:-1], line.view[-1] = self.canary, ord("\n")
        return line


class ByStandardInput(Delivery):
    def prepare(self, launch: Launch) -> None:
        line = self.as_line()
        self._reader, writer = os.pipe()
        self.callback(os.close, self._reader)
        # The pipe borrows our page; a write would leave a copy in one of the kernel's.
        piece = (ctypes.c_size_t * 2)(line.address, len(line.view))
        if libc.vmsplice(writer, piece, 1, 0) != len(line.view):
            write_all(writer, line.view)
        os.close(writer)
        launch.streams[0] = self._reader

    def doubts(self) -> list[str]:
        unread = unread_bytes(self._reader) > 1
        return ["the command never read the canary on its standard input"] if unread else []


class ByArgument(Delivery):
    def prepare(self, launch: Launch) -> None:
        filled = [launch.arguments[0], *map(self._fill, launch.arguments[1:])]
        if all(len(argument) == 1 for argument in filled):
            raise MemauditError("--canary arg needs {canary} in an argument of the command")
        launch.arguments = filled

    def _fill(self, argument: Text) -> Text:
        first, *rest = b"".join(argument).split(PLACEHOLDER)
        return [first, *(part for each in rest for part in (self.canary, each))]


class ByEnvironment(Delivery):
    def prepare(self, launch: Launch) -> None:
        launch.environment[os.fsencode(self.detail)] = [self.canary]


class ByFile(Delivery):
    def prepare(self, launch: Launch) -> None:
        path = Path(self.detail)
        try:
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            raise MemauditError(f"{path} exists: name a new file for the canary") from None
        self.callback(self._shred, path, file)
        if launch.invoker:
            os.fchown(file, launch.invoker.uid, launch.invoker.gid)
        write_all(file, self.canary)
        self._reads = libc.inotify_init1(os.O_CLOEXEC)
        if self._reads < 0 or libc.inotify_add_watch(self._reads, bytes(path), _IN_ACCESS) < 0:
            raise MemauditError(f"cannot watch {path}: {os.strerror(ctypes.get_errno())}")
        self.callback(os.close, self._reads)

    def doubts(self) -> list[str]:
        was_read = select.select([self._reads], [], [], 0)[0]
        return [] if was_read else [f"the command never read the canary in {self.detail}"]

    def _shred(self, path: Path, file: int) -> None:
        os.pwrite(file, bytes(len(self.canary)), 0)
        os.fsync(file)
        with suppress(FileNotFoundError):
            if os.path.samestat(path.lstat(), os.fstat(file)):
                path.unlink()
        os.close(file)


class ByShowing(Delivery):
    def show(self) -> None:
        write_all(2, b"Type or paste this canary where the secret would go:\n\n    ")
        write_all(2, self.as_line().view)
        write_all(2, b"\n")


class ByTerminal(Delivery):
    """The session's terminal does the typing."""


def delivery_for(how: str, canary: memoryview) -> Delivery:
    method, _, detail = how.partition(":")
    plain = {"stdin": ByStandardInput, "tty": ByTerminal, "show": ByShowing, "arg": ByArgument}
    detailed = {"env": ByEnvironment, "file": ByFile}
    kind = (detailed if detail else plain).get(method.strip().lower())
    if kind is None or (kind is ByEnvironment and "=" in detail):
        raise MemauditError(
            f"--canary cannot be {how!r}: use {', '.join(plain)}, env:NAME or file:PATH"
        )
    return kind(canary, detail)
