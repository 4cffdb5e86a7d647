"""makedumpfile's flattened form: records that, each written at its offset, make a kdump file."""

import struct
from bisect import bisect_right
from collections import deque

from memaudit.errors import UnreadableError
from memaudit.images.contents import Chunked, Contents
from memaudit.images.extents import refuse_scraps
from memaudit.units import MIB

MAGIC = b"makedumpfile\0"
_HEADER_SIZE = 4096
_RECORD = struct.Struct(">qq")


class Flattened(Contents):
    """Indexes the records only as far as it must, so that a pipe is read once."""

    def __init__(self, records: Contents) -> None:
        self._records = records
        self._position = _HEADER_SIZE
        self._count = 0
        self._ended = False
        self.unfinished = False
        # Sorted stretches of the plain file: where each starts, ends, and lies in the records.
        self._stretches: list[tuple[int, int, int]] = []

    def index_all(self) -> None:
        while self._index_next():
            pass

    def _index_next(self) -> bool:
        if self._ended:
            return False
        raw = self._records.read(self._position, _RECORD.size)
        start, size = _RECORD.unpack(raw) if len(raw) == _RECORD.size else (0, -1)
        if start < 0 or size < 0:
            self._ended, self.unfinished = True, start != -1
            return False
        self._count += 1
        refuse_scraps(self._count, self._position)
        self._place(start, start + size, self._position + _RECORD.size)
        self._position += _RECORD.size + size
        return True

    def _place(self, start: int, end: int, position: int) -> None:
        """A later record overwrites an earlier one."""
        first = last = bisect_right(self._stretches, start, key=lambda each: each[1])
        while last < len(self._stretches) and self._stretches[last][0] < end:
            last += 1
        placed = [(start, end, position)]
        for old_start, old_end, old_position in self._stretches[first:last]:
            placed += [
                (old_start, start, old_position),
                (end, old_end, old_position + end - old_start),
            ]
        self._stretches[first:last] = sorted(each for each in placed if each[0] < each[1])

    def read_into(self, offset: int, buffer: memoryview) -> int:
        done = 0
        while done < len(buffer):
            wanted = offset + done
            index = bisect_right(self._stretches, wanted, key=lambda each: each[1])
            if index < len(self._stretches) and self._stretches[index][0] <= wanted:
                start, end, position = self._stretches[index]
                part = buffer[done : done + end - wanted]
                count = self._records.read_into(position + wanted - start, part)
                done += count
                if count < len(part):
                    break
            elif not self._index_next():
                if self.unfinished or index == len(self._stretches):
                    break
                # Never written, so a hole in the plain file.
                hole = buffer[done : done + self._stretches[index][0] - wanted]
                hole[:] = bytes(len(hole))
                done += len(hole)
        return done


class Buffered(Chunked):
    """A pipe whose start and whose latest bytes can be read again.

    A kdump file keeps its page descriptors at its start or, flattened, near their pages.
    """

    _HEAD_CHUNKS = 96 * MIB // Chunked.CHUNK_SIZE
    _TAIL_CHUNKS = 32 * MIB // Chunked.CHUNK_SIZE

    def __init__(self, stream: Contents) -> None:
        self._stream = stream
        self._head: list[bytes] = []
        self._tail: deque[bytes] = deque(maxlen=self._TAIL_CHUNKS)
        self._count = 0

    def chunk(self, number: int) -> bytes:
        while self._count <= number:
            if not (data := self._stream.read(self._count * self.CHUNK_SIZE, self.CHUNK_SIZE)):
                return b""
            (self._head if self._count < self._HEAD_CHUNKS else self._tail).append(data)
            self._count += 1
        if number < len(self._head):
            return self._head[number]
        if self._count - number > len(self._tail):
            raise UnreadableError("this dump is too large for a pipe: scan it as a file")
        return self._tail[number - self._count]
