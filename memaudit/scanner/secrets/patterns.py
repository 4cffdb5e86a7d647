"""Every form of every secret, end to end in one locked buffer, with an index of its grams."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memaudit.arrays import Bytes, Positions, expand_runs, words_at_every_byte
from memaudit.buffer import LockedBuffer
from memaudit.scanner.secrets.forms import forms
from memaudit.scanner.secrets.reading import Secret, Secrets
from memaudit.scanner.tally import FORMS
from memaudit.sorting import sort_order
from memaudit.stamp import Words
from memaudit.units import MIB

_MULTIPLIER = 0x9E3779B97F4A7C15
# Lets a word be read at any byte of a pattern, forwards and backwards.
_PADDING = 8
# Its text, 2 UTF-16, 2 UTF-32, 2 hex, 6 URL and 6 base64 forms, at their longest.
_GROWTH = 1 + 2 * 2 + 2 * 4 + 2 * 2 + 6 * 3 + 6 * 2


class Pattern(NamedTuple):
    start: int
    size: int
    secret: int
    form: int
    fragment: int
    alignment: int


class Patterns:
    def __init__(self, secrets: Secrets) -> None:
        self.allocate = secrets.allocate
        memory = secrets.enter_context(LockedBuffer(_room_for(secrets.items)))
        self.buffer, self._file = memory.view, memory.file
        self._file.seek(_PADDING)
        self.items: list[Pattern] = []
        for index, secret in enumerate(secrets.items):
            self._add_forms(index, secret)
        self.bytes: Bytes = np.frombuffer(self.buffer, np.uint8)
        columns: list[Positions] = list(np.array(self.items, np.intp).T.copy())
        self.starts, self.sizes, self.secrets, self.forms, self.fragments, self.alignments = columns

    def _add_forms(self, index: int, secret: Secret) -> None:
        known: list[memoryview] = []
        for form in forms(secret):
            start = self._file.tell()
            size = sum(map(self._file.write, form.pieces))
            if (written := self.buffer[start : start + size]) in known:
                self._file.seek(start)
                continue
            known.append(written)
            number, fragment = FORMS.index(form.name), min(form.fragment, size)
            self.items.append(Pattern(start, size, index, number, fragment, form.alignment))

    def gram_positions(self, width: int, shorter_than: int = MIB) -> Positions:
        """Every place in the buffer where `width` bytes of one pattern start."""
        chosen = self.sizes < shorter_than
        positions = expand_runs(self.starts[chosen], self.sizes[chosen] - width + 1)
        # Runs of 00 or FF fill most of memory, and say nothing.
        blank = ((self.bytes == 0) | (self.bytes == 0xFF))[positions]
        repeats = self.bytes[1:] == self.bytes[:-1]
        for offset in range(width - 1):
            blank &= repeats[positions + offset]
        return np.compress(~blank, positions)

    def pattern_at(self, positions: Positions) -> Positions:
        return np.searchsorted(self.starts, positions, "right") - 1


def _room_for(secrets: Sequence[Secret]) -> int:
    return _GROWTH * sum(len(each.value) for each in secrets) + 2 * _PADDING


class GramFilter:
    """Says which words may start with `width` bytes of some pattern. It holds only hashes."""

    # Every word of memory is looked up, so the table must fit the CPU's cache.
    _MOST_BITS = 23

    def __init__(self, patterns: Patterns, width: int, positions: Positions) -> None:
        # Multiplying by this also drops the bytes past the gram.
        self.multiplier = np.uint64((_MULTIPLIER << 8 * (8 - width)) % (1 << 64))
        hashes = self._hash_at(patterns.bytes, positions)
        bits = min(max(len(positions).bit_length() + 8, 16), self._MOST_BITS)
        self.shift = np.uint64(64 - bits)
        self.table = np.zeros(1 << bits, np.bool_)
        self.table[hashes >> self.shift] = True
        hashes.fill(0)

    def _hash_at(self, data: Bytes, positions: Positions) -> Words:
        # A short gram may lie in the last word without starting it.
        starts = np.minimum(positions, len(data) - 8)
        hashes = words_at_every_byte(data)[starts]
        hashes >>= (8 * (positions - starts)).view(np.uint64)
        hashes *= self.multiplier
        return hashes

    def passes(self, data: Bytes, positions: Positions) -> NDArray[np.bool_]:
        hashes = self._hash_at(data, positions)
        hashes >>= self.shift
        return self.table[hashes.view(np.intp)]


class GramIndex(GramFilter):
    """Also says where in the patterns."""

    _MOST_BITS = 25

    def __init__(self, patterns: Patterns, width: int, positions: Positions) -> None:
        super().__init__(patterns, width, positions)
        keys = self._hash_at(patterns.bytes, positions)
        order = sort_order(keys)
        # Together these keys would give the secrets away, so they too are locked and wiped.
        self._keys = np.frombuffer(patterns.allocate(keys.nbytes), np.uint64)
        keys.take(order, out=self._keys, mode="wrap")
        keys.fill(0)
        self._positions = positions[order]

    def look_up(self, data: Bytes, positions: Positions) -> tuple[Positions, Positions]:
        """Pairs of a position in `data` and one in the patterns whose grams agree."""
        positions = positions[self.passes(data, positions)]
        if not len(positions):
            return positions, positions
        keys = self._hash_at(data, positions)
        firsts = np.searchsorted(self._keys, keys)
        counts = np.searchsorted(self._keys, keys, "right") - firsts
        keys.fill(0)
        return np.repeat(positions, counts), self._positions[expand_runs(firsts, counts)]
