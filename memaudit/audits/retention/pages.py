"""The pattern of a trial, and what became of each page of it.

A stamp's serial is its physical address divided by its size, so the address alone says what was
written anywhere.
"""

from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from memaudit import stamp
from memaudit.history.trials import Fate
from memaudit.ranges import PAGE_SIZE
from memaudit.scanner.decayed.matcher import recognisable
from memaudit.stamp import Series, Words

Frames = NDArray[np.uint32]
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]

FATES: tuple[Fate, ...] = get_args(Fate)
STAMPS_PER_PAGE = PAGE_SIZE // stamp.SIZE
BITS_PER_PAGE = 8 * PAGE_SIZE
CHECKSUM_BITS_PER_PAGE = BITS_PER_PAGE // 2

# Ten standard deviations below what any other content gives.
_RECOGNISABLE = 0.46 * CHECKSUM_BITS_PER_PAGE
# Any content passes for a decayed stamp about once in 500 MiB. Three in a page, or one with so few
# flipped bits, take over a million GiB.
_TOO_MANY_FOR_CHANCE, _UNMISTAKABLE = 3, 20
_RANDOM_SLACK = 0.08
_STRAY_BITS = 6
# The kernel's page_poison, which is not the firmware's doing.
_POISON = 0xAAAAAAAAAAAAAAAA


class Pages(NamedTuple):
    """An item for each page."""

    fates: NDArray[np.uint8]
    intact: Counts
    recovered: Counts
    ones_written: Counts
    fell: Counts
    rose: Counts
    checksum_flips: Counts
    residue: Words
    """A row of its first checksum words, XORed with what was written."""


def columns(memory: memoryview) -> Words:
    """A view by word, page and stamp."""
    return np.frombuffer(memory, "<u8").reshape(-1, STAMPS_PER_PAGE, 4).transpose(2, 0, 1)


def pattern(series: Series, frames: Frames) -> tuple[Words, ...]:
    firsts = frames.astype(np.uint64) * np.uint64(STAMPS_PER_PAGE)
    return stamp.words(series, firsts[:, None] + np.arange(STAMPS_PER_PAGE, dtype=np.uint64))


def write(memory: memoryview, series: Series, frames: Frames) -> None:
    for column, words in zip(columns(memory), pattern(series, frames), strict=True):
        column[:] = words


def read_back(memory: memoryview, series: Series, frames: Frames) -> Flags:
    pairs = zip(columns(memory), pattern(series, frames), strict=True)
    return np.asarray(np.all([(column == words).all(1) for column, words in pairs], axis=0))


def compare(found: Words, series: Series, frames: Frames) -> Pages:
    """`found` is laid out as `columns` gives it."""
    written = np.stack(pattern(series, frames))
    wrong = found ^ written
    flips = np.bitwise_count(wrong)
    checksum_flips = flips[2] + flips[3]
    stamp_flips = flips.sum(0, np.uint16)
    intact = (stamp_flips == 0).sum(1)
    fates = np.full(len(frames), FATES.index("intact"), np.uint8)
    if (changed := intact < STAMPS_PER_PAGE).any():
        resembles = checksum_flips.sum(1) <= _RECOGNISABLE
        # Decay spares no stamp while it ruins another: that takes a write.
        patched = (intact > 0) & (stamp_flips.max(1) >= np.where(intact >= 64, 16, 48))
        fates[changed] = FATES.index("decayed")
        fates[~resembles] = _other_content(found[:, ~resembles])
        fates[patched] = FATES.index("overwritten")
    fell = _ones(wrong & written)
    recovered = recognisable(checksum_flips.ravel()).reshape(len(frames), -1).sum(1)
    recovered[(recovered < _TOO_MANY_FOR_CHANCE) & (checksum_flips.min(1) > _UNMISTAKABLE)] = 0
    return Pages(
        fates=fates,
        intact=intact,
        recovered=recovered,
        ones_written=_ones(written),
        fell=fell,
        rose=stamp_flips.sum(1, np.int64) - fell,
        checksum_flips=checksum_flips.sum(1, np.int64),
        residue=wrong[2],
    )


def _other_content(found: Words) -> NDArray[np.intp]:
    ones = np.bitwise_count(found)
    low, high = ones <= _STRAY_BITS, ones >= 64 - _STRAY_BITS
    first = found[:1, :, :1]
    uniform = (found == first).all((0, 2)) & (first.ravel() != _POISON)
    tests: dict[Fate, Flags] = {
        "ground": (low | high).all((0, 2)) & (high.mean((0, 2)) >= 0.25),
        "cleared": uniform | low.all((0, 2)),
        "random": _is_balanced(found) & _is_balanced(found[1:] ^ found[:-1]),
    }
    return np.select(
        list(tests.values()), list(map(FATES.index, tests)), FATES.index("overwritten")
    )


def _is_balanced(words: Words) -> Flags:
    share = _ones(words) / (64 * STAMPS_PER_PAGE * len(words))
    return np.abs(share - 0.5) <= _RANDOM_SLACK


def _ones(words: Words) -> Counts:
    return np.asarray(np.bitwise_count(words).sum((0, 2), np.int64))
