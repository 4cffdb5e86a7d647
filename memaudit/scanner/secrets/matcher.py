"""Find whole secrets and fragments, at a cost that hardly depends on how many there are.

Any 12 bytes hold 5 that start at a multiple of 8. So one hash of each aligned word rules out
nearly all memory, and the few words that pass are grown into matches byte by byte.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from memaudit.arrays import Bytes, Positions, expand_runs, is_blank, words_at_every_byte
from memaudit.errors import MemauditError
from memaudit.ranges import PAGE_SIZE
from memaudit.scanner.secrets.forms import FRAGMENT
from memaudit.scanner.secrets.grams import GramIndex, GramSieve
from memaudit.scanner.secrets.patterns import Patterns
from memaudit.scanner.secrets.reading import Secrets
from memaudit.scanner.tally import FIRST_SECRET, EdgePiece, Tally, make_hits
from memaudit.scanner.window import Window
from memaudit.sorting import sort_order

_SAMPLE_WIDTH = 5
_WORDS_AT_ONCE = 32768
_CANDIDATES_AT_ONCE = 4096

_Matches = NDArray[np.intp]
"""Rows of where a match starts, its size, its pattern, and where in that it starts."""


class SecretMatcher:
    def __init__(self, secrets: Secrets) -> None:
        self.patterns = patterns = Patterns(secrets)
        self.reach = 2 * int(patterns.sizes.max())
        self._phases = (0,) if patterns.sizes.min() >= FRAGMENT else (0, 4)
        samples = _thinned(patterns, patterns.gram_positions(_SAMPLE_WIDTH))
        self._require_every_alignment(samples, secrets)
        self._samples = GramSieve(patterns, _SAMPLE_WIDTH, samples, _WORDS_AT_ONCE)
        self._words = GramIndex(patterns, 8, patterns.gram_positions(8))
        self._halves = {8: self._words}
        if patterns.sizes.min() < 16:
            self._halves[4] = GramIndex(patterns, 4, patterns.gram_positions(4, shorter_than=16))

    def _require_every_alignment(self, samples: Positions, secrets: Secrets) -> None:
        """Blank words are never sampled, so a key that is nearly all blank could be missed."""
        stride = 8 // len(self._phases)
        sampled = np.zeros((len(self.patterns.items), stride), np.bool_)
        sampled[self.patterns.pattern_at(samples), samples % stride] = True
        if len(missed := self.patterns.secrets[~sampled.all(axis=1)]):
            name = secrets.items[missed[0]].name
            raise MemauditError(f"{name} is nearly all 00 or FF bytes: give the part that is not")

    def match(self, window: Window, tally: Tally) -> None:
        data = np.frombuffer(window.data, np.uint8)
        if len(data) < 8:
            return
        found = []
        for samples in self._passing_samples(data):
            # A match that holds a sample holds a whole word that starts up to 3 bytes before it.
            near = samples[:, None] - (range(4) if len(self._phases) > 1 else (0, 3))
            starts = near.ravel().clip(0, len(data) - 8)
            grown = self._grow(data, *self._words.look_up(data, starts))
            found.append(_distinct(grown[grown[:, 1] >= self.patterns.fragments[grown[:, 2]]]))
        if len(matches := np.concatenate(found)):
            self._record(window, self._best(window, _distinct(matches)), tally)
        tally.edge_pieces += self._edge_pieces(window, data)

    def _record(self, window: Window, matches: _Matches, tally: Tally) -> None:
        patterns = self.patterns
        inside = (window.start <= matches[:, 0]) & (matches[:, 0] < window.stop)
        starts, sizes, numbers, _ = matches[inside].T
        needles, forms = patterns.secrets[numbers] + FIRST_SECRET, patterns.forms[numbers]
        whole = sizes == patterns.sizes[numbers]
        tally.hits.append(make_hits(window.address, starts, needles, sizes, forms, whole=whole))

    def _passing_samples(self, data: Bytes) -> Iterator[Positions]:
        # The last word may not be aligned, so it is always looked at.
        found, count = [np.array([len(data) - 8])], 0
        # NumPy would copy words that are not aligned in memory, as those of an ELF file may be.
        for phase in ((each - data.ctypes.data) % 8 for each in self._phases):
            words = words_at_every_byte(data)[phase::8]
            for first in range(0, len(words), _WORDS_AT_ONCE):
                part = words[first : first + _WORDS_AT_ONCE]
                if is_blank(part):
                    continue
                if len(passing := self._samples.sift(part)):
                    found.append(passing * 8 + (first * 8 + phase))
                    count += len(passing)
                if count >= _CANDIDATES_AT_ONCE:
                    yield np.concatenate(found)
                    found, count = [], 0
        if found:
            yield np.concatenate(found)

    def _grow(self, data: Bytes, at: Positions, in_patterns: Positions) -> _Matches:
        """The longest agreement around each pair."""
        if not len(at):
            return np.empty((0, 4), np.intp)
        patterns = self.patterns
        numbers = patterns.pattern_at(in_patterns)
        offsets = in_patterns - patterns.starts[numbers]
        room_after = np.minimum(patterns.sizes[numbers] - offsets, len(data) - at)
        after = _agreement(data, at, patterns.bytes, in_patterns, room_after, 1)
        room_before = np.minimum(offsets, at)
        before = _agreement(data, at - 1, patterns.bytes, in_patterns - 1, room_before, -1)
        return np.column_stack((at - before, before + after, numbers, offsets - before))

    def _best(self, window: Window, matches: _Matches) -> _Matches:
        """One occurrence often matches several forms, as ASCII does both byte orders of UTF-16."""
        patterns = self.patterns
        starts, sizes, numbers, offsets = matches.T
        partial = sizes < patterns.sizes[numbers]
        misaligned = (window.address % 4 + starts - offsets) % patterns.alignments[numbers] > 0
        ranked = np.lexsort((starts, numbers, -sizes, misaligned, partial))
        # Each secret gets a stretch of the number line of its own.
        low = starts + patterns.secrets[numbers] * len(window.data)
        best = ranked[_not_covered(low[ranked], sizes[ranked])]
        # Keys often share a prefix: a whole one explains any fragment that lies within it.
        wholes = np.sort(best[~partial[best]])
        reach = np.append(np.maximum.accumulate((starts + sizes)[wholes]), 0)
        last_whole = np.searchsorted(starts[wholes], starts[best], "right") - 1
        explained = partial[best] & (reach[last_whole] >= (starts + sizes)[best])
        kept: _Matches = matches[best[~explained]]
        return kept

    def _edge_pieces(self, window: Window, data: Bytes) -> Iterator[EdgePiece]:
        """Half a pattern or more, cut by the edge of a page. The rest may be in any other page."""
        edges = np.arange(-window.address % PAGE_SIZE, len(data) + 1, PAGE_SIZE)
        last_bytes = edges[(window.start < edges) & (edges <= window.stop) & (edges >= 8)]
        first_bytes = edges[(window.start <= edges) & (edges < min(window.stop, len(data) - 7))]
        pieces = set()
        for width, index in self._halves.items():
            ending = index.look_up(data, last_bytes - width)
            for start, size, number, offset in self._grow(data, *ending).tolist():
                in_page = -(window.address + start) % PAGE_SIZE
                if offset == 0 and in_page <= size:
                    pieces.add((size, EdgePiece(window.address + start, number, 0, in_page)))
            starting = index.look_up(data, first_bytes)
            for start, size, number, offset in self._grow(data, *starting).tolist():
                skipped = -(window.address + start) % PAGE_SIZE
                if offset + size == self.patterns.items[number].size and skipped < size:
                    address = window.address + start + skipped
                    pieces.add((size, EdgePiece(address, number, offset + skipped, size - skipped)))
        for matched, piece in pieces:
            whole = self.patterns.items[piece.pattern].size
            if matched < whole <= 2 * piece.size:
                yield piece


def _thinned(patterns: Patterns, positions: Positions) -> Positions:
    """A form with longer fragments needs only 8 grams in a row somewhere in each of them."""
    numbers = patterns.pattern_at(positions)
    periods = np.maximum((patterns.fragments - _SAMPLE_WIDTH + 1) // 8, 1) * 8
    return np.compress((positions - patterns.starts[numbers]) % periods[numbers] < 8, positions)


def _distinct(matches: _Matches) -> _Matches:
    """Sorted by start. Each word of an occurrence grows into the same match."""
    matches = matches[np.lexsort(matches.T[::-1])]
    is_new = np.ones(len(matches), np.bool_)
    is_new[1:] = np.any(matches[1:] != matches[:-1], axis=1)
    return matches[is_new]


def _not_covered(starts: Positions, sizes: Positions) -> NDArray[np.bool_]:
    """Whether the middle of each range lies in no range that comes before it in the list."""
    middles = starts + sizes // 2
    order = sort_order(middles)
    firsts = np.searchsorted(middles[order], starts)
    counts = np.searchsorted(middles[order], starts + sizes) - firsts
    covered = order[expand_runs(firsts, counts)]
    kept = np.ones(len(starts), np.bool_)
    kept[covered[covered > np.repeat(np.arange(len(starts)), counts)]] = False
    return kept


def _agreement(
    left: Bytes, at_left: Positions, right: Bytes, at_right: Positions, room: Positions, step: int
) -> Positions:
    """For how many bytes each pair agrees. One byte of each at a time leaves no copy."""
    lengths = np.zeros(len(room), np.intp)
    active = np.flatnonzero(room > 0)
    moved = 0
    while len(active):
        active = active[left[at_left[active] + moved] == right[at_right[active] + moved]]
        moved += step
        lengths[active] = abs(moved)
        active = active[room[active] > abs(moved)]
    return lengths
