"""Stamps as pictures: three bytes to a pixel, and the fourth left as padding."""

from collections.abc import Iterator

import numpy as np

from memaudit.channels.job import Job

# A row is half a page and holds 48 whole stamps, so neither a stride nor paging cuts one.
# Some EXA drivers cache nothing that is over 1023 pixels across.
WIDTH = 512
HEIGHT = 64
PIXEL_SIZE = 4
ROW_SIZE = WIDTH * PIXEL_SIZE
TILE_SIZE = ROW_SIZE * HEIGHT
_COLOURS = 3
_STAMP_BYTES_PER_TILE = WIDTH * HEIGHT * _COLOURS


def tiles(job: Job) -> Iterator[memoryview]:
    """The stamps of each tile in turn. The last may be short."""
    return job.filled_blocks(_STAMP_BYTES_PER_TILE)


def tile_count(job: Job) -> int:
    return -(-job.size // _STAMP_BYTES_PER_TILE)


def paint(tile: memoryview, stamps: memoryview) -> None:
    """Whatever the stamps do not cover turns black."""
    clear(tile)
    for plane, values in _planes(tile, stamps):
        plane[:] = values


def shows(tile: memoryview, stamps: memoryview) -> bool:
    return all(np.array_equal(*pair) for pair in _planes(tile, stamps))


def clear(tile: memoryview) -> None:
    np.frombuffer(tile, np.uint8).fill(0)


def _planes(tile: memoryview, stamps: memoryview) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A colour at a time, so that no temporary array can hold a stamp."""
    for colour in range(_COLOURS):
        values = np.frombuffer(stamps, np.uint8)[colour::_COLOURS]
        yield np.frombuffer(tile, np.uint8)[colour::PIXEL_SIZE][: len(values)], values
