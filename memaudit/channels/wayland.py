"""wl_shm buffers, committed to a surface that has no role and so is never shown.

The few messages needed are written here: only a descriptor crosses the socket, never a pixel.
"""

import errno
import fcntl
import mmap
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from memaudit.channels import pixels
from memaudit.channels.job import Job
from memaudit.channels.pixels import HEIGHT, ROW_SIZE, TILE_SIZE, WIDTH
from memaudit.errors import MemauditError, UnavailableError
from memaudit.linux.memory import require_memory
from memaudit.units import GIB, MIB

DEFAULT_SIZE = 3 * MIB

# Opcodes and constants from wayland.xml.
_DISPLAY = 1
_SYNC, _GET_REGISTRY, _ERROR_EVENT = 0, 1, 0
_BIND, _GLOBAL_EVENT = 0, 0
_CREATE_SURFACE = _CREATE_POOL = _CREATE_BUFFER = 0
_ATTACH, _DAMAGE, _COMMIT = 1, 2, 6
_XRGB8888 = 1
_POOL_LIMIT = 2 * GIB
_HEADER = struct.Struct("=II")


class _Compositor:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._ids = count(_DISPLAY + 1)
        self._registry = self.create(_DISPLAY, _GET_REGISTRY)
        self._globals = {
            _string(body[4:]): body[:4]
            for sender, opcode, body in self._events()
            if (sender, opcode) == (self._registry, _GLOBAL_EVENT)
        }
        self.surfaces = self._bind(b"wl_compositor")
        self.shm = self._bind(b"wl_shm")

    def request(self, target: int, opcode: int, *values: int, files: Sequence[int] = ()) -> None:
        self._send(target, opcode, struct.pack(f"={len(values)}I", *values), files)

    def create(self, target: int, opcode: int, *values: int, files: Sequence[int] = ()) -> int:
        """A request whose first argument is a new object."""
        created = next(self._ids)
        self.request(target, opcode, created, *values, files=files)
        return created

    def synchronise(self) -> None:
        for _ in self._events():
            pass

    def _bind(self, interface: bytes) -> int:
        if interface not in self._globals:
            raise UnavailableError(f"the compositor does not offer {interface.decode()}")
        bound = next(self._ids)
        name = struct.pack(f"=I{len(interface) // 4 * 4 + 4}s", len(interface) + 1, interface)
        version_and_id = struct.pack("=II", 1, bound)
        self._send(self._registry, _BIND, self._globals[interface] + name + version_and_id)
        return bound

    def _send(self, target: int, opcode: int, body: bytes, files: Sequence[int] = ()) -> None:
        header = _HEADER.pack(target, (_HEADER.size + len(body)) << 16 | opcode)
        socket.send_fds(self._socket, [header + body], files)

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        """Those that answer the requests sent so far."""
        callback = self.create(_DISPLAY, _SYNC)
        while len(header := self._socket.recv(_HEADER.size, socket.MSG_WAITALL)) == _HEADER.size:
            sender, word = _HEADER.unpack(header)
            size, opcode = divmod(word, 1 << 16)
            body = self._socket.recv(max(size - _HEADER.size, 0), socket.MSG_WAITALL)
            if sender == callback:
                return
            if (sender, opcode) == (_DISPLAY, _ERROR_EVENT):
                complaint = _string(body[8:]).decode(errors="replace")
                raise MemauditError(f"the compositor refused: {complaint}")
            yield sender, opcode, body
        raise MemauditError("the compositor hung up: see its log")


def prepare(job: Job) -> _Compositor:
    if not (name := os.environ.get("WAYLAND_DISPLAY")):
        raise UnavailableError("WAYLAND_DISPLAY is not set: run this in a Wayland session")
    path = Path(os.environ.get("XDG_RUNTIME_DIR", ""), name)
    if not path.is_absolute():
        raise UnavailableError("XDG_RUNTIME_DIR is not set: run this in a Wayland session")
    if (pool_size := pixels.tile_count(job) * TILE_SIZE) >= _POOL_LIMIT:
        raise UnavailableError("a pool holds under 1.5 GiB of stamps: choose a smaller size")
    require_memory(pool_size)
    connection = job.until_exit.enter_context(socket.socket(socket.AF_UNIX))
    try:
        connection.connect(str(path))
    except OSError:
        raise UnavailableError(f"no compositor answers at {path}: check WAYLAND_DISPLAY") from None
    return _Compositor(connection)


def seed(job: Job, compositor: _Compositor) -> str | None:
    size = pixels.tile_count(job) * TILE_SIZE
    memory = os.memfd_create("memaudit-wayland", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    job.until_exit.callback(os.close, memory)
    os.ftruncate(memory, size)
    pool = compositor.create(compositor.shm, _CREATE_POOL, size, files=[memory])
    surface = compositor.create(compositor.surfaces, _CREATE_SURFACE)
    intact = True
    for number, stamps in enumerate(pixels.tiles(job)):
        offset = number * TILE_SIZE
        with mmap.mmap(memory, TILE_SIZE, offset=offset) as tile:
            pixels.paint(memoryview(tile), stamps)
            intact &= pixels.shows(memoryview(tile), stamps)
        buffer = compositor.create(pool, _CREATE_BUFFER, offset, WIDTH, HEIGHT, ROW_SIZE, _XRGB8888)
        compositor.request(surface, _ATTACH, buffer, 0, 0)
        compositor.request(surface, _DAMAGE, 0, 0, WIDTH, HEIGHT)
        compositor.request(surface, _COMMIT)
        compositor.synchronise()
    return "committed, and mapped by the compositor" if intact and _is_mapped(memory) else None


def _is_mapped(memory: int) -> bool:
    """Wayland has no reading back, but the kernel refuses this seal while a mapping exists."""
    try:
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _string(data: bytes) -> bytes:
    return data[4:].partition(b"\0")[0]
