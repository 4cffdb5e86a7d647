"""From words that agree to whole matches, one byte at a time, which leaves no copy."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from memaudit.arrays import Bytes, Positions, runs_between
from memaudit.scanner.secrets.grams import GramIndex
from memaudit.scanner.secrets.patterns import Patterns

Matches = NDArray[np.intp]
"""Rows of where a match starts, its size, its pattern, and where in that it starts."""


def matches_around(
    patterns: Patterns, index: GramIndex, data: Bytes, positions: Positions
) -> Iterator[Matches]:
    """Batches of the longest agreements that hold a gram at one of these positions."""
    for at, in_patterns in index.look_up(data, positions):
        numbers = patterns.pattern_at(in_patterns)
        offsets = in_patterns - patterns.starts[numbers]
        pairs = np.stack((at, numbers, offsets))[:, np.lexsort((at, at - offsets, numbers))]
        grown = []
        while pairs.size:
            # The words of one occurrence line up alike, and one of them is enough.
            at, numbers, offsets = pairs
            firsts, counts = runs_between((np.diff(at - offsets) | np.diff(numbers)) != 0)
            grown.append(_grow(patterns, data, *pairs[:, firsts]))
            ends = np.maximum(grown[-1][:, 0] + grown[-1][:, 1], at[firsts] + 1)
            pairs = pairs[:, at >= np.repeat(ends, counts)]
        yield np.concatenate(grown)


def _grow(
    patterns: Patterns, data: Bytes, at: Positions, numbers: Positions, offsets: Positions
) -> Matches:
    in_patterns = patterns.starts[numbers] + offsets
    room_after = np.minimum(patterns.sizes[numbers] - offsets, len(data) - at)
    after = _agreement(data, at, patterns.bytes, in_patterns, room_after, 1)
    before = _agreement(data, at - 1, patterns.bytes, in_patterns - 1, np.minimum(offsets, at), -1)
    return np.column_stack((at - before, before + after, numbers, offsets - before))


def _agreement(
    left: Bytes, at_left: Positions, right: Bytes, at_right: Positions, room: Positions, step: int
) -> Positions:
    """For how many bytes each pair agrees."""
    lengths = np.zeros(len(room), np.intp)
    active = np.flatnonzero(room > 0)
    moved = 0
    while len(active):
        active = active[left[at_left[active] + moved] == right[at_right[active] + moved]]
        moved += step
        lengths[active] = abs(moved)
        active = active[room[active] > abs(moved)]
    return lengths
