"""Contents that come out of a decoder, and random access to them with no temporary file."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cramjam
from pyroaring import BitMap

from memaudit.errors import UnreadableError
from memaudit.images.contents import Chunked, Contents, Stream
from memaudit.units import MIB

Decoder = Callable[[Contents], Iterator[bytes]]
"""Yields the plain bytes in pieces, none empty, or raises UnreadableError."""

_PACKED_BUDGET = 160 * MIB
_ENTRY_OVERHEAD = 256
_RECENT_CHUNKS = 48 * MIB // Chunked.CHUNK_SIZE
_CHUNKS_AROUND_A_MISS = 16
_PASS_LIMIT = 40


class _Pieces:
    """Decodes the next piece on another core while this one is scanned."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")
        self._thread = ThreadPoolExecutor(1)
        self._next = self._thread.submit(next, pieces, b"")

    def readinto(self, buffer: memoryview) -> int:
        if not self._rest:
            if self._next.exception() or not self._next.result():
                self._thread.shutdown()
            self._rest = memoryview(self._next.result())
            if self._rest:
                self._next = self._thread.submit(next, self._pieces, b"")
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class Decoded(Stream):
    def __init__(self, encoded: Contents, decode: Decoder) -> None:
        super().__init__(_Pieces(decode(encoded)))
        self._encoded, self._decode = encoded, decode
        self._revisited: Contents | None = None

    def rewound(self) -> Contents:
        return Decoded(self._encoded.rewound(), self._decode)

    def random_access(self) -> Contents:
        self._revisited = self._revisited or _Revisited(self)
        return self._revisited


class _Revisited(Chunked):
    """One more pass keeps the chunks that pack best, which is what kernel structures do.

    Any other chunk costs a further pass, or a part of one.
    """

    def __init__(self, stream: Contents) -> None:
        self._stream = stream.rewound()
        self._blank = BitMap()
        self._packed: dict[int, bytes] = {}
        self._recent: OrderedDict[int, bytes] = OrderedDict()
        self._passes = 1
        self._next = 0
        self.size: int = 0
        # The scan's own pass reports damage; here it only ends the contents.
        with suppress(UnreadableError):
            self._keep_the_best()

    def _keep_the_best(self) -> None:
        largest: list[tuple[int, int]] = []
        used = 0
        blank = bytes(self.CHUNK_SIZE)
        while data := self._stream.read(self.size, self.CHUNK_SIZE):
            number, self._next, self.size = self._next, self._next + 1, self.size + len(data)
            if data == blank:
                self._blank.add(number)
                continue
            self._packed[number] = packed = bytes(cramjam.zstd.compress(data, level=1))
            heapq.heappush(largest, (-len(packed), number))
            used += len(packed) + _ENTRY_OVERHEAD
            while used > _PACKED_BUDGET:
                used -= len(self._packed.pop(heapq.heappop(largest)[1])) + _ENTRY_OVERHEAD

    def chunk(self, number: int) -> bytes:
        if number * self.CHUNK_SIZE >= self.size:
            return b""
        if number in self._blank:
            return bytes(self.CHUNK_SIZE)
        if number in self._recent:
            self._recent.move_to_end(number)
        elif number in self._packed:
            self._remember(number, bytes(cramjam.zstd.decompress(self._packed[number])))
        else:
            self._fetch_around(number)
        return self._recent[number]

    def _fetch_around(self, number: int) -> None:
        if number < self._next:
            if self._passes == _PASS_LIMIT:
                raise UnreadableError("too much seeking in a compressed image: unpack it first")
            self._stream, self._next, self._passes = self._stream.rewound(), 0, self._passes + 1
        last = min(number + _CHUNKS_AROUND_A_MISS, (self.size - 1) // self.CHUNK_SIZE)
        for each in range(max(self._next, number - _CHUNKS_AROUND_A_MISS), last + 1):
            start = each * self.CHUNK_SIZE
            self._remember(each, self._stream.read(start, min(self.CHUNK_SIZE, self.size - start)))
        self._next = last + 1

    def _remember(self, number: int, data: bytes) -> None:
        self._recent[number] = data
        self._recent.move_to_end(number)
        if len(self._recent) > _RECENT_CHUNKS:
            self._recent.popitem(last=False)
