"""The bytes of an image file, before any format gives them addresses."""

import errno
import mmap
import os
import time
from abc import ABC, abstractmethod
from typing import Protocol

from memaudit.errors import UnreadableError
from memaudit.units import KIB, MIB

# Linux 5.14 and later; Python has no name for it.
_MADV_POPULATE_READ = 22


class Contents(ABC):
    size: int | None = None

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill `buffer` and return the count, which is short only where the bytes end."""

    def read(self, offset: int, size: int) -> bytes:
        # Sizes come from headers, so memory is taken only as the bytes really arrive.
        parts = []
        for start in range(offset, offset + size, MIB):
            part = memoryview(bytearray(min(MIB, offset + size - start)))
            count = self.read_into(start, part)
            parts.append(part[:count])
            if count < len(part):
                break
        return b"".join(parts)

    def read_exactly(self, offset: int, size: int) -> bytes:
        data = self.read(offset, size)
        if len(data) < size:
            raise UnreadableError("the image is cut short")
        return data

    def rewound(self) -> "Contents":
        """The same bytes, ready for another pass from the start."""
        return self

    def random_access(self) -> "Contents":
        """The same bytes, readable in any order, and with `size` known."""
        return self


class PlainFile(Contents):
    """A regular file or a block device."""

    size: int

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.lseek(descriptor, 0, os.SEEK_END)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        wanted = buffer[: max(self.size - offset, 0)]
        done = 0
        try:
            while done < len(wanted) and (
                count := os.preadv(self.descriptor, [wanted[done:]], offset + done)
            ):
                done += count
        except OSError as error:
            raise UnreadableError(f"the image could not be read: {error.strerror}") from None
        return done

    def map(self, offset: int, size: int) -> memoryview | None:
        """A view with no copy, where the file allows. Reading it after a truncation is SIGBUS."""
        slack = offset % mmap.ALLOCATIONGRANULARITY
        # A hole is viewed through the kernel's page of zeros, and so takes no page cache.
        descriptor, start = (
            (-1, 0) if self._is_hole(offset, size) else (self.descriptor, offset - slack)
        )
        try:
            mapping = mmap.mmap(
                descriptor, slack + size, mmap.MAP_PRIVATE, mmap.PROT_READ, offset=start
            )
        except (OSError, ValueError):
            return None
        # Asking for huge pages makes the kernel read ahead in large pieces that map cheaply.
        for advice in (mmap.MADV_SEQUENTIAL, mmap.MADV_HUGEPAGE, _MADV_POPULATE_READ):
            try:
                mapping.madvise(advice)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    return None
        return memoryview(mapping)[slack:]

    def _is_hole(self, offset: int, size: int) -> bool:
        try:
            return os.lseek(self.descriptor, offset, os.SEEK_DATA) >= offset + size
        except OSError as error:
            return error.errno == errno.ENXIO and os.fstat(self.descriptor).st_size >= offset + size


class Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int | None: ...


class Stream(Contents):
    """Bytes that arrive once. Only what `read` last fetched can be read again."""

    def __init__(self, file: Readable) -> None:
        self._file = file
        self._position = 0
        self._recent = b""
        self._failure: UnreadableError | None = None

    def read(self, offset: int, size: int) -> bytes:
        data = super().read(offset, size)
        if offset + len(data) == self._position and len(data) > len(self._recent):
            self._recent = data
        return data

    def read_into(self, offset: int, buffer: memoryview) -> int:
        done = 0
        if offset < self._position:
            behind = self._position - offset
            if behind > len(self._recent):
                raise UnreadableError("this image is not in reading order: scan it as a plain file")
            again = memoryview(self._recent)[-behind:][: len(buffer)]
            done = len(again)
            buffer[:done] = again
        while offset > self._position:
            if not self._pull(memoryview(bytearray(min(offset - self._position, 256 * KIB)))):
                break
        while done < len(buffer) and (count := self._pull(buffer[done:])):
            done += count
        # What arrived before a failure is delivered first.
        if self._failure and not done:
            raise self._failure
        return done

    def _pull(self, buffer: memoryview) -> int:
        if self._failure:
            return 0
        try:
            # Whoever started us may have left the pipe non-blocking. Empty is not ended.
            while (count := self._file.readinto(buffer)) is None:
                time.sleep(0.001)
        except UnreadableError as error:
            self._failure = error
            return 0
        if count:
            self._position += count
            self._recent = b""
        return count

    def rewound(self) -> Contents:
        raise UnreadableError("a stream can be read only once: scan it as a file")

    def random_access(self) -> Contents:
        return self.rewound()


class Tail(Contents):
    """What follows a wrapper's header."""

    def __init__(self, whole: Contents, start: int) -> None:
        self._whole, self._start = whole, start
        self.size = None if whole.size is None else max(whole.size - start, 0)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self._whole.read_into(self._start + offset, buffer)

    def read(self, offset: int, size: int) -> bytes:
        return self._whole.read(self._start + offset, size)

    def rewound(self) -> Contents:
        return Tail(self._whole.rewound(), self._start)

    def random_access(self) -> Contents:
        return Tail(self._whole.random_access(), self._start)


class Chunked(Contents):
    """Bytes that are kept in chunks of one size."""

    CHUNK_SIZE = 64 * KIB

    @abstractmethod
    def chunk(self, number: int) -> bytes:
        """Short or empty only at the end."""

    def read_into(self, offset: int, buffer: memoryview) -> int:
        done = 0
        while done < len(buffer):
            number, skipped = divmod(offset + done, self.CHUNK_SIZE)
            part = memoryview(self.chunk(number))[skipped : skipped + len(buffer) - done]
            if not part:
                break
            buffer[done : done + len(part)] = part
            done += len(part)
        return done
