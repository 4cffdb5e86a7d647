"""Pixmaps and a window in the X server, drawn by PutImage and by MIT-SHM in turn."""

import mmap
import os
import struct
from contextlib import closing
from ctypes import c_uint32, c_void_p

from memaudit.channels import pixels
from memaudit.channels.job import Job
from memaudit.channels.pixels import HEIGHT, TILE_SIZE, WIDTH
from memaudit.channels.xcb import Connection
from memaudit.errors import UnavailableError
from memaudit.linux.c import address_of
from memaudit.linux.memory import require_memory
from memaudit.units import MIB

DEFAULT_SIZE = 3 * MIB

_DEPTH = 24
_Z_PIXMAP = 2
_ALL_PLANES = c_uint32(0xFFFFFFFF)
_INPUT_OUTPUT = 1
_BACKING_STORE, _WHEN_MAPPED = 1 << 6, 1
_OVERRIDE_REDIRECT = 1 << 9
_GRAPHICS_EXPOSURES = 1 << 16
_TILES_IN_WINDOW = 8
_OFF_SCREEN = -4096


def prepare(job: Job) -> Connection:
    if not (display := os.environ.get("DISPLAY")):
        raise UnavailableError("DISPLAY is not set: run this in an X session")
    require_memory(pixels.tile_count(job) * TILE_SIZE)
    server = job.until_exit.enter_context(closing(Connection(display)))
    if server.screen.root_depth != _DEPTH:
        raise UnavailableError(
            f"the screen has {server.screen.root_depth}-bit colour: stamps need {_DEPTH}"
        )
    version = server.query("shm_query_version")
    if not version or struct.unpack_from("=HH", version, 8) < (1, 2):
        raise UnavailableError("the X server lacks MIT-SHM 1.2: enable that extension")
    return server


def seed(job: Job, server: Connection) -> str | None:
    canvas = _Canvas(job, server)
    intact = True
    for number, stamps in enumerate(pixels.tiles(job)):
        pixels.paint(canvas.tile, stamps)
        pixmap = canvas.upload(shared=number % 2 == 1)
        canvas.draw(pixmap, number % _TILES_IN_WINDOW)
        canvas.download(pixmap)
        intact &= pixels.shows(canvas.tile, stamps)
    pixels.clear(canvas.tile)
    return "read back from the X server" if intact else None


class _Canvas:
    """A window that nobody sees, and one tile of memory that is shared with the server.

    Its parent is a single pixel, off the screen and unknown to the window manager. Backing store
    gives the window memory of its own all the same.
    """

    def __init__(self, job: Job, server: Connection) -> None:
        self._server = server
        descriptor = os.memfd_create("memaudit-x11")
        os.ftruncate(descriptor, TILE_SIZE)
        self.tile = memoryview(mmap.mmap(descriptor, TILE_SIZE))
        job.before_end.callback(pixels.clear, self.tile)
        self._segment = server.new_id()
        server.request("shm_attach_fd", self._segment, descriptor, False)

        root = server.screen.root
        whole = 0, 0, WIDTH, HEIGHT * min(pixels.tile_count(job), _TILES_IN_WINDOW)
        frame = self._new_window(root, (_OFF_SCREEN, _OFF_SCREEN, 1, 1), _OVERRIDE_REDIRECT, 1)
        self._window = self._new_window(frame, whole, _BACKING_STORE, _WHEN_MAPPED)
        self._cover = self._new_window(frame, whole, _OVERRIDE_REDIRECT, 1)
        self._context = server.new_id()
        server.request("create_gc", self._context, root, _GRAPHICS_EXPOSURES, (c_uint32 * 1)(0))
        server.request("map_window", self._window)
        server.request("map_window", frame)

    def upload(self, *, shared: bool) -> int:
        """A new pixmap that holds the tile."""
        pixmap = self._server.new_id()
        self._server.request("create_pixmap", _DEPTH, pixmap, self._window, WIDTH, HEIGHT)
        if shared:
            self._server.request(
                "shm_put_image", pixmap, self._context, WIDTH, HEIGHT, 0, 0, WIDTH, HEIGHT, 0, 0,
                _DEPTH, _Z_PIXMAP, False, self._segment, 0,
            )  # fmt: skip
        else:
            self._server.request(
                "put_image", _Z_PIXMAP, pixmap, self._context, WIDTH, HEIGHT, 0, 0, 0, _DEPTH,
                TILE_SIZE, c_void_p(address_of(self.tile)),
            )  # fmt: skip
        return pixmap

    def draw(self, pixmap: int, row: int) -> None:
        """Copy it into the window, then obscure and expose that, so that caches fill."""
        self._server.request(
            "copy_area", pixmap, self._window, self._context, 0, 0, 0, row * HEIGHT, WIDTH, HEIGHT
        )
        self._server.request("map_window", self._cover)
        self._server.request("unmap_window", self._cover)

    def download(self, pixmap: int) -> None:
        pixels.clear(self.tile)
        self._server.query(
            "shm_get_image", pixmap, 0, 0, WIDTH, HEIGHT, _ALL_PLANES, _Z_PIXMAP, self._segment, 0
        )

    def _new_window(self, parent: int, area: tuple[int, ...], attribute: int, value: int) -> int:
        window = self._server.new_id()
        self._server.request(
            "create_window", _DEPTH, window, parent, *area, 0, _INPUT_OUTPUT,
            self._server.screen.root_visual, attribute, (c_uint32 * 1)(value),
        )  # fmt: skip
        return window
