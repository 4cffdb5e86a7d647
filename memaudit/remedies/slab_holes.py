"""Overwrite the freed objects in slabs that are still in use, by queueing packets of zeros.

No fill of free pages reaches those. Packets come from the general caches of 512 bytes to 8 KiB, as
the data of sockets and terminals does: a Unix socket's from one family, and UDP's from the other.
"""

import re
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

from memaudit.channels.udp import Sockets, loopback_pair
from memaudit.linux.zones import room
from memaudit.units import GIB, KIB

_SIZES = (512, KIB, 2 * KIB, 4 * KIB, 8 * KIB)
# What the kernel puts in the same object: the shared information, and for UDP the headers.
_UNIX_OVERHEAD, _UDP_OVERHEAD = 320, 384
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_CACHE = re.compile(r"^kmalloc-\S+ +\d+ +(\d+) +(\d+)", re.MULTILINE)


def overwrite_slab_holes() -> None:
    """As many as a cache has objects, since the kernel's count of the free ones is only rough."""
    caches: list[tuple[str, str]] = []
    with suppress(OSError):
        caches = _CACHE.findall(Path("/proc/slabinfo").read_text())
    for size in _SIZES:
        objects = sum(int(count) for count, each in caches if int(each) == size)
        for connect, overhead in ((_unix_pair, _UNIX_OVERHEAD), (loopback_pair, _UDP_OVERHEAD)):
            with suppress(OSError), ExitStack() as sockets:
                sender, receiver = map(sockets.enter_context, connect())
                sender.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, GIB - 1)
                receiver.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, GIB - 1)
                zeros = bytes(size - overhead)
                for _ in range(min(objects, room() // 4 // size)):
                    sender.send(zeros, socket.MSG_DONTWAIT)


def _unix_pair() -> Sockets:
    return socket.socketpair(type=socket.SOCK_DGRAM)
