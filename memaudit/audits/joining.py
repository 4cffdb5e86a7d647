"""Put together secrets that lie across two pages which are neighbours only in some process."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import numpy as np

from memaudit.audits.reading import Reading
from memaudit.errors import UnreadableError
from memaudit.images.source import Source
from memaudit.owners.holdings import OwnerFinder
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.scanner.secrets.patterns import Patterns
from memaudit.scanner.tally import FIRST_SECRET, HIT, EdgePiece, Hits

_BYTES_AT_ONCE = 4


def join_pages(
    reading: Reading, patterns: Patterns, finder: OwnerFinder
) -> tuple[Hits, list[Range]]:
    """The whole secrets that this yields, and the bytes whose fragments they replace."""
    wholes: dict[tuple[int, int, int], tuple[int, ...]] = {}
    parts = []
    # Where a piece fits several forms, the first is the likeliest.
    for piece in sorted(reading.tally.edge_pieces, key=lambda piece: piece.pattern):
        pattern = patterns.items[piece.pattern]
        for rest in _rests(reading.source, patterns, piece, finder):
            here = Range(piece.address, piece.address + piece.size)
            first, second = (rest, here) if piece.offset else (here, rest)
            needle = FIRST_SECRET + pattern.secret
            hit = (first.start, needle, 1, first.size, pattern.form, True)
            wholes.setdefault((first.end, second.start, needle), hit)
            parts += [first, second]
    return np.array(list(wholes.values()), HIT), parts


def _rests(
    source: Source, patterns: Patterns, piece: EdgePiece, finder: OwnerFinder
) -> Iterator[Range]:
    pattern = patterns.items[piece.pattern]
    size = pattern.size - piece.size
    page = piece.address - piece.address % PAGE_SIZE
    step: Literal[-1, 1] = -1 if piece.offset else 1
    for neighbour in finder.neighbours(page, step):
        address = neighbour + PAGE_SIZE - size if piece.offset else neighbour
        wanted = patterns.buffer[pattern.start + (0 if piece.offset else piece.size) :][:size]
        if (
            neighbour != page + step * PAGE_SIZE
            and size <= PAGE_SIZE
            and _holds(source, address, wanted)
        ):
            yield Range(address, address + size)


def _holds(source: Source, address: int, wanted: memoryview) -> bool:
    """A few bytes at a time, so that no copy is left."""
    with suppress(UnreadableError):
        return all(
            source.read(address + part.start, part.size) == wanted[part.start : part.end]
            for part in Range(0, len(wanted)).pieces(_BYTES_AT_ONCE)
        )
    return False
