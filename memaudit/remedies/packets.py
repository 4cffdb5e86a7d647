"""Overwrite freed memory that no fill of pages reaches, by queueing packets of zeros."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from memaudit.channels.udp import Sockets, loopback_pair
from memaudit.linux.zones import room
from memaudit.units import GIB, KIB

_OBJECT_SIZES = (512, KIB, 2 * KIB, 4 * KIB, 8 * KIB)
BLOCK_SIZES = (8 * KIB, 16 * KIB, 32 * KIB)
# What the kernel puts in the same object: the shared information, and for UDP the headers.
_UNIX_OVERHEAD, _UDP_OVERHEAD = 320, 384
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_CACHE = re.compile(r"^kmalloc-\S+ +\d+ +(\d+) +(\d+)", re.MULTILINE)


def overwrite_slab_holes() -> None:
    """The freed objects in those general caches that carry the data of sockets and terminals.

    A Unix socket's packets come from one family of them, and UDP's from the other.
    """
    caches: list[tuple[str, str]] = []
    with suppress(OSError):
        caches = _CACHE.findall(Path("/proc/slabinfo").read_text())
    unix_pair = partial(socket.socketpair, type=socket.SOCK_DGRAM)
    for size in _OBJECT_SIZES:
        # All, since the kernel's count of the free ones is only rough.
        objects = sum(int(count) for count, each in caches if int(each) == size)
        for connect, overhead in ((unix_pair, _UNIX_OVERHEAD), (loopback_pair, _UDP_OVERHEAD)):
            _queue_zeros(connect, size - overhead, min(objects, room() // 4 // size)).close()


def flush_own_lists(total: int) -> None:
    """Make this CPU give up its own free lists, by freeing more blocks in a row than they hold.

    Some kernels begin with the list that is freed to, and reach the others as the size changes.
    """
    for size in BLOCK_SIZES[-2:]:
        _queue_zeros(socket.socketpair, size, total // size).close()


def take_own_blocks(total: int) -> Iterator[Callable[[], None]]:
    """The blocks of a few pages on this CPU's lists: `total` bytes in all, as a stream's data."""
    for size in BLOCK_SIZES:
        yield _queue_zeros(socket.socketpair, size, total // len(BLOCK_SIZES) // size).close


def _queue_zeros(connect: Callable[[], Sockets], size: int, count: int) -> ExitStack:
    """They stay until the result is closed."""
    sockets = ExitStack()
    with suppress(OSError):
        sender, receiver = map(sockets.enter_context, connect())
        sender.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, GIB - 1)
        receiver.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, GIB - 1)
        zeros = bytes(size)
        for _ in range(count):
            sender.send(zeros, socket.MSG_DONTWAIT)
    return sockets
