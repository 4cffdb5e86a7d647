"""Get secrets from a file, a descriptor or a prompt, straight into a locked buffer."""

import ctypes
import mmap
import os
import re
import termios
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple, Self

from memaudit.buffer import LockedBuffer, OwnFile
from memaudit.errors import MemauditError
from memaudit.files import write_all
from memaudit.linux.c import address_of, libc
from memaudit.ranges import PAGE_SIZE
from memaudit.units import KIB, MIB, format_size

SHORTEST = 8
LONGEST = 8 * KIB
TOTAL_LIMIT = MIB
_FEWEST_DIFFERENT_BYTES = 3

# Matching a view gives positions; nothing here takes the matched bytes.
_LINE = re.compile(rb"[^\s](?:[^\r\n]*[^\s])?")
_HEX_KEY = re.compile(rb"hex:[ \t]*(?:0x)?", re.IGNORECASE)
_HEX_BYTE = re.compile(rb"([0-9a-f]{2})[ :]*", re.IGNORECASE)
_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]{0,3}|.", re.DOTALL)


class Secret(NamedTuple):
    name: str
    value: memoryview
    is_text: bool


def characters(value: memoryview) -> Iterator[str]:
    """One at a time, so that no string ever holds the secret."""
    return (match[0].decode() for match in _CHARACTER.finditer(value))


class Secrets(ExitStack):
    """A list of secrets, wiped when it is closed."""

    def __init__(self) -> None:
        super().__init__()
        self.items: list[Secret] = []

    def add(self, value: memoryview, name: str | None = None) -> None:
        """`value` must lie in a buffer from `allocate`."""
        name = name or f"secret-{len(self.items) + 1}"
        if len(value) < SHORTEST or len(set(value)) < _FEWEST_DIFFERENT_BYTES:
            raise MemauditError(
                f"{name} is too short or too plain to tell from chance: a secret needs "
                f"{SHORTEST} bytes or more, {_FEWEST_DIFFERENT_BYTES} of them different"
            )
        if len(value) > LONGEST:
            raise MemauditError(f"{name} is over {format_size(LONGEST)}: give a part of it")
        self.items.append(Secret(name, value, _is_text(value)))

    def allocate(self, size: int) -> memoryview:
        return self.enter_context(LockedBuffer(size)).view

    def add_values(self, values: Iterable[str | bytes]) -> Self:
        for value in values:
            parts = (each.encode() for each in value) if isinstance(value, str) else [value]
            buffer, size = self.allocate(4 * len(value)), 0
            for part in parts:
                buffer[size : size + len(part)] = part
                size += len(part)
            self.add(buffer[:size])
        return self

    def read_file(self, path: Path) -> Self:
        """One secret a line. `-` is standard input, or a hidden prompt on a terminal."""
        with (Path("/dev/stdin") if path == Path("-") else path).open("rb", 0) as file:
            descriptor = file.fileno()
            size = os.fstat(descriptor).st_size
            buffer = self.allocate(min(size or TOTAL_LIMIT, TOTAL_LIMIT) + PAGE_SIZE)
            if not 0 < size <= TOTAL_LIMIT:
                size = (_prompt if file.isatty() else _read_all)(descriptor, buffer)
            elif not _read_past_the_cache(descriptor, buffer, size):
                self._own_then_evict(descriptor)
                size = _read_all(descriptor, buffer)
            text = buffer[:size]
        try:
            self._add_lines(text)
        except MemauditError as error:
            raise MemauditError(f"{path}: {error}") from None
        return self

    def _own_then_evict(self, descriptor: int) -> None:
        kept = self.enter_context(FileIO(os.dup(descriptor)))
        self.callback(os.posix_fadvise, kept.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.enter_context(OwnFile(descriptor))

    def _add_lines(self, text: memoryview) -> None:
        if len(text) > TOTAL_LIMIT:
            raise MemauditError(f"it is over the limit of {format_size(TOTAL_LIMIT)}: split it")
        if not _is_text(text):
            raise MemauditError("it is not UTF-8 text: save it as UTF-8, with keys as hex:0a1b...")
        before = len(self.items)
        for match in _LINE.finditer(text, len(BOM_UTF8) if bytes(text[:3]) == BOM_UTF8 else 0):
            line = text[match.start() : match.end()]
            prefix = _HEX_KEY.match(line)
            self.add(self._decode_hex(line, prefix.end()) if prefix else line)
        if len(self.items) == before:
            raise MemauditError("it holds no secret: write one on each line")

    def _decode_hex(self, line: memoryview, position: int) -> memoryview:
        """In place: the key is shorter than its digits."""
        size = 0
        while position < len(line):
            digits = _HEX_BYTE.match(line, position)
            if not digits:
                number = len(self.items) + 1
                raise MemauditError(f"secret-{number} must have pairs of hex digits after hex:")
            line[size] = int(digits[1], 16)
            size, position = size + 1, digits.end()
        return line[:size]


def _is_text(value: memoryview) -> bool:
    try:
        return all(each != "\0" for each in characters(value))
    except UnicodeDecodeError:
        return False


def _read_past_the_cache(descriptor: int, buffer: memoryview, size: int) -> bool:
    """Evicting a cached page does not erase it, so a file that is not cached must stay so."""
    with suppress(OSError):
        if not _is_cached(descriptor, size):
            direct = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_DIRECT)
            with FileIO(direct) as file:
                count = file.readinto(buffer[: size + -size % PAGE_SIZE])
            # Btrfs, for a small file, quietly goes through the cache all the same.
            return count == size and not _is_cached(descriptor, size)
    return False


def _is_cached(descriptor: int, size: int) -> bool:
    cached = (ctypes.c_ubyte * -(-size // PAGE_SIZE))()
    with mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY) as memory:
        libc.mincore(ctypes.c_void_p(address_of(memory)), ctypes.c_size_t(size), cached)
    return any(each & 1 for each in cached)


def _read_all(descriptor: int, buffer: memoryview) -> int:
    size = 0
    while size < len(buffer) and (count := os.readv(descriptor, [buffer[size:]])):
        size += count
    return size


def _prompt(terminal: int, buffer: memoryview) -> int:
    settings = termios.tcgetattr(terminal)
    hidden = [*settings[:3], settings[3] & ~termios.ECHO | termios.ECHONL, *settings[4:]]
    termios.tcsetattr(terminal, termios.TCSAFLUSH, hidden)
    size = 0
    try:
        while True:
            write_all(2, b"Secret (not shown; an empty line ends the list): ")
            count = os.readv(terminal, [buffer[size:]])
            if count <= 1:
                return size
            size += count
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, settings)
