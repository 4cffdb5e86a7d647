"""Tables of the short runs of bytes, or grams, that the patterns hold."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from memaudit.arrays import Bytes, Positions, expand_runs, words_at_every_byte
from memaudit.scanner.secrets.patterns import Patterns
from memaudit.sorting import groups, sort_order
from memaudit.stamp import Words

_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93)
_PAIRS_AT_ONCE = 1 << 16


class _Table:
    """Says which words may start with one of the grams. It holds only their hashes."""

    def __init__(self, grams: Words, width: int, multiplier: int, most_bits: int) -> None:
        bits = min(max(len(grams).bit_length() + 8, 16), most_bits)
        # Multiplying by this also drops the bytes past the gram.
        self.multiplier = np.uint64((multiplier << 8 * (8 - width)) % (1 << 64))
        self._shift = np.uint64(64 - bits)
        self._marks = np.zeros(1 << bits, np.bool_)
        self._marks[self._slots(grams, None)] = True

    def passes(self, words: Words, room: Words | None = None) -> NDArray[np.bool_]:
        return self._marks.take(self._slots(words, room), mode="wrap")

    def _slots(self, words: Words, room: Words | None) -> Positions:
        hashes = np.multiply(words, self.multiplier, out=room)
        hashes >>= self._shift
        return hashes.view(np.intp)


class GramSieve:
    """Every word of memory meets its first table, which must therefore fit the CPU's cache."""

    def __init__(self, patterns: Patterns, width: int, positions: Positions, batch: int) -> None:
        grams = _words_at(patterns.bytes, positions)
        self._coarse = _Table(grams, width, _MULTIPLIERS[0], most_bits=21)
        self._fine = _Table(grams, width, _MULTIPLIERS[1], most_bits=23)
        grams.fill(0)
        self._room = np.frombuffer(patterns.allocate(8 * batch), np.uint64)

    def sift(self, words: Words) -> Positions:
        """Which of up to `batch` words may start with one of the grams."""
        chosen = self._coarse.passes(words, self._room[: len(words)]).nonzero()[0]
        picked = words.take(chosen, out=self._room[: len(chosen)], mode="wrap")
        return chosen.compress(self._fine.passes(picked, picked))


class GramIndex:
    """Says where in the patterns a gram lies."""

    def __init__(self, patterns: Patterns, width: int, positions: Positions) -> None:
        keys = _words_at(patterns.bytes, positions)
        self._table = _Table(keys, width, _MULTIPLIERS[0], most_bits=24)
        keys *= self._table.multiplier
        order = sort_order(keys)
        # Together these keys would give the secrets away, so they too are locked and wiped.
        self._keys = np.frombuffer(patterns.allocate(keys.nbytes), np.uint64)
        keys.take(order, out=self._keys, mode="wrap")
        keys.fill(0)
        self._positions = positions[order]

    def look_up(self, data: Bytes, positions: Positions) -> Iterator[tuple[Positions, Positions]]:
        """Batches of pairs of a position in `data` and one in the patterns whose grams agree."""
        words = _words_at(data, positions)
        positions = positions[self._table.passes(words, words)]
        if not len(positions):
            return
        keys = _words_at(data, positions)
        keys *= self._table.multiplier
        firsts = np.searchsorted(self._keys, keys)
        counts = np.searchsorted(self._keys, keys, "right") - firsts
        keys.fill(0)
        # Secrets that share a prefix pair one word of memory with thousands.
        for _, rows in groups(np.cumsum(counts) // _PAIRS_AT_ONCE):
            places = expand_runs(firsts[rows], counts[rows])
            if len(places):
                yield np.repeat(positions[rows], counts[rows]), self._positions[places]


def _words_at(data: Bytes, positions: Positions) -> Words:
    """A copy, for the caller to overwrite."""
    # A short gram may lie in the last word without starting it.
    starts = np.minimum(positions, len(data) - 8)
    words = words_at_every_byte(data)[starts]
    words >>= (8 * (positions - starts)).view(np.uint64)
    return words
