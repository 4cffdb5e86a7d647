"""Which chunks of a glibc heap are free, from their headers alone."""

import struct
from collections.abc import Callable, Iterator

from memaudit.errors import UnreadableError
from memaudit.ranges import Range
from memaudit.units import KIB, MIB

Read = Callable[[int, int], bytes]

_HEADER = struct.Struct("<QQ")
_PREV_INUSE = 1
_FLAG_BITS = 7
_SMALLEST = 32
_LARGEST_CACHED = 1040
_LARGEST_FAST = 128
_THREAD_HEAP_SPAN = 64 * MIB
_ARENA_LIMIT = 4 * KIB
_CHUNK_LIMIT = 5_000_000


def is_thread_heap(mapping: Range, read: Read) -> bool:
    """A heap_info starts it: its arena, the previous heap, and its size."""
    if mapping.start % _THREAD_HEAP_SPAN or mapping.size > _THREAD_HEAP_SPAN:
        return False
    arena, previous, size = struct.unpack("<QQQ", read(mapping.start, 24))
    return bool(arena) and not previous % _THREAD_HEAP_SPAN and 0 < size <= mapping.size


def free_chunks(heap: Range, read: Read, *, of_thread: bool) -> list[Range] | None:
    """None if the chunks do not tile the heap, as under another allocator."""
    if of_thread:
        heap = Range(heap.start, heap.start + struct.unpack("<16xQ", read(heap.start, 24))[0])
    # The first chunk follows a thread's arena, or a static program's thread storage.
    for start in range(heap.start, min(heap.start + _ARENA_LIMIT, heap.end), 16):
        try:
            return _free_among(list(_walk(Range(start, heap.end), read)), read)
        except UnreadableError:
            continue
    return None


def _walk(heap: Range, read: Read) -> Iterator[tuple[int, int]]:
    """Each chunk's address and size word."""
    address = heap.start
    for _ in range(_CHUNK_LIMIT):
        word = _HEADER.unpack(read(address, _HEADER.size))[1]
        size = word & ~_FLAG_BITS
        if size < _SMALLEST or size % 16 or address + size > heap.end:
            break
        if address == heap.start and not word & _PREV_INUSE:
            break
        yield address, word
        address += size
        # A thread's full heap ends in two stubs.
        if heap.end - address <= _SMALLEST:
            return
    raise UnreadableError("not a glibc heap")


def _free_among(chunks: list[tuple[int, int]], read: Read) -> list[Range]:
    sizes = {address: word & ~_FLAG_BITS for address, word in chunks}
    following = [word for _, word in chunks[1:]]
    free = []
    # The last chunk is the top, which is free and has no successor to say so.
    for (address, _), next_word in zip(chunks, [*following, 0], strict=True):
        if not next_word & _PREV_INUSE or _is_cached(address, sizes, read):
            # A chunk's data runs over the first word of the next.
            free.append(Range(address + 8, address + sizes[address] + 8))
    return free


def _is_cached(address: int, sizes: dict[int, int], read: Read) -> bool:
    """The per-thread cache and the fast bins leave a chunk marked as in use.

    They link it with a pointer mangled by its own address (glibc 2.32 and later). malloc leaves
    that link behind, but clears the word after it, which holds the cache's key.
    """
    size, data = sizes[address], address + _HEADER.size
    if size > _LARGEST_CACHED:
        return False
    link = int.from_bytes(read(data, 8), "little") ^ data >> 12
    if link and size not in (sizes.get(link - _HEADER.size), sizes.get(link)):
        return False
    return size <= _LARGEST_FAST or any(read(data + 8, 4))
