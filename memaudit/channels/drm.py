"""Dumb buffers of a graphics device. They are never attached to a screen."""

import fcntl
import mmap
import os
import struct
from contextlib import suppress
from pathlib import Path

from memaudit.channels import pixels
from memaudit.channels.job import Job
from memaudit.errors import UnavailableError
from memaudit.linux.memory import require_memory
from memaudit.units import MIB

DEFAULT_SIZE = 3 * MIB

# From the kernel's include/uapi/drm/drm.h and drm_mode.h.
_DROP_MASTER = 0x641F
_CREATE_DUMB = 0xC02064B2, "=6IQ"  # height, width, bpp, flags, handle, pitch, size
_MAP_DUMB = 0xC01064B3, "=IIQ"  # handle, padding, offset


def prepare(job: Job) -> int:
    require_memory(pixels.tile_count(job) * pixels.TILE_SIZE)
    obstacle = "there is no graphics device in /dev/dri: load its driver"
    for path in sorted(Path("/dev/dri").glob("card*")):
        try:
            card = os.open(path, os.O_RDWR)
        except OSError as error:
            obstacle = f"{path}: {error.strerror}: join the group that owns it, or run as root"
            continue
        job.until_exit.callback(os.close, card)
        # The first to open a card becomes its master, which would lock a display server out.
        with suppress(OSError):
            fcntl.ioctl(card, _DROP_MASTER)
        try:
            _create_buffer(card)
        except OSError as error:
            obstacle = f"the driver of {path} gives no dumb buffers ({error.strerror})"
        else:
            return card
    raise UnavailableError(obstacle)


def seed(job: Job, card: int) -> str | None:
    intact = True
    for stamps in pixels.tiles(job):
        offset = _create_buffer(card)
        with mmap.mmap(card, pixels.TILE_SIZE, offset=offset) as buffer:
            pixels.paint(memoryview(buffer), stamps)
        with mmap.mmap(card, pixels.TILE_SIZE, offset=offset) as buffer:
            intact &= pixels.shows(memoryview(buffer), stamps)
    return "read back through a second mapping of each buffer" if intact else None


def _create_buffer(card: int) -> int:
    """The offset at which it is mapped. It lives until the card is closed."""
    shape = pixels.HEIGHT, pixels.WIDTH, 8 * pixels.PIXEL_SIZE
    handle = _control(card, _CREATE_DUMB, *shape, 0, 0, 0, 0)[4]
    return _control(card, _MAP_DUMB, handle, 0, 0)[2]


def _control(card: int, request: tuple[int, str], *fields: int) -> tuple[int, ...]:
    number, layout = request
    return struct.unpack(layout, fcntl.ioctl(card, number, struct.pack(layout, *fields)))
