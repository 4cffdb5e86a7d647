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
from memaudit.scanner.secrets.growing import Matches, matches_around
from memaudit.scanner.secrets.patterns import Patterns
from memaudit.scanner.secrets.reading import SHORTEST, Secrets
from memaudit.scanner.tally import FIRST_SECRET, EdgePiece, Tally, make_hits
from memaudit.scanner.window import Window
from memaudit.sorting import sort_order

_SAMPLE_WIDTH = 5
_WORDS_AT_ONCE = 32768
_CANDIDATES_AT_ONCE = 4096
# A page of one byte is tried against each place in a run.
_RUNS_AT_AN_EDGE = 128


class SecretMatcher:
    def __init__(self, secrets: Secrets) -> None:
        self.patterns = patterns = Patterns(secrets)
        self.reach = 2 * int(patterns.sizes.max())
        self._phases = (0,) if patterns.sizes.min() >= FRAGMENT else (0, 4)
        samples = self._choose_samples(secrets)
        self._samples = GramSieve(patterns, _SAMPLE_WIDTH, samples, _WORDS_AT_ONCE)
        self._words = GramIndex(patterns, 8, patterns.gram_positions(8))
        self._halves = {8: self._words}
        if patterns.skips_runs.any():
            in_runs_too = patterns.gram_positions(8, runs_up_to=_RUNS_AT_AN_EDGE)
            self._halves[8] = GramIndex(patterns, 8, in_runs_too)
        if patterns.sizes.min() < 16:
            self._halves[4] = GramIndex(patterns, 4, patterns.gram_positions(4, shorter_than=16))

    def _choose_samples(self, secrets: Secrets) -> Positions:
        """Each pattern needs one at every alignment: in a long run if need be, but never blank."""
        patterns, stride = self.patterns, 8 // len(self._phases)
        for _ in range(2):
            samples = _thinned(patterns, patterns.gram_positions(_SAMPLE_WIDTH))
            sampled = np.zeros((len(patterns.items), stride), np.bool_)
            sampled[patterns.pattern_at(samples), samples % stride] = True
            if not (missed := ~sampled.all(axis=1)).any():
                return samples
            patterns.skips_runs[missed] = False
        name = secrets.items[patterns.secrets[missed][0]].name
        if patterns.sizes[missed][0] < SHORTEST:
            raise MemauditError(
                f"{name} is too short to tell from chance: give 4 characters or more"
            )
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
            for grown in matches_around(self.patterns, self._words, data, starts):
                found.append(self._unexplained(grown[self._is_evidence(grown)]))
        if found and len(matches := np.concatenate(found)):
            self._record(window, self._best(window, _distinct(matches)), tally)
        tally.edge_pieces += self._edge_pieces(window, data)

    def _is_evidence(self, matches: Matches) -> NDArray[np.bool_]:
        """Whole, or a fragment of which two thirds lie outside long runs."""
        patterns = self.patterns
        _, sizes, numbers, offsets = matches.T
        telling = sizes - patterns.bytes_in_runs(patterns.starts[numbers] + offsets, sizes)
        is_fragment = np.minimum(sizes, telling * 3 // 2) >= patterns.fragments[numbers]
        counts: NDArray[np.bool_] = is_fragment | (sizes == patterns.sizes[numbers])
        return counts

    def _unexplained(self, matches: Matches) -> Matches:
        """Keys often share a prefix: a whole one explains any fragment that lies within it."""
        starts, sizes, numbers, _ = matches.T
        partial = sizes < self.patterns.sizes[numbers]
        wholes = np.flatnonzero(~partial)[sort_order(starts[~partial])]
        reach = np.append(np.maximum.accumulate((starts + sizes)[wholes]), 0)
        last_whole = np.searchsorted(starts[wholes], starts, "right") - 1
        kept: Matches = matches[~partial | (reach[last_whole] < starts + sizes)]
        return kept

    def _record(self, window: Window, matches: Matches, tally: Tally) -> None:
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

    def _best(self, window: Window, matches: Matches) -> Matches:
        """One occurrence often matches several forms, as ASCII does both byte orders of UTF-16."""
        patterns = self.patterns
        starts, sizes, numbers, offsets = matches.T
        partial = sizes < patterns.sizes[numbers]
        misaligned = (window.address % 4 + starts - offsets) % patterns.alignments[numbers] > 0
        ranked = np.lexsort((starts, numbers, -sizes, misaligned, partial))
        # Each secret gets a stretch of the number line of its own.
        low = starts + patterns.secrets[numbers] * len(window.data)
        return self._unexplained(matches[ranked[_not_covered(low[ranked], sizes[ranked])]])

    def _edge_pieces(self, window: Window, data: Bytes) -> list[EdgePiece]:
        """Half a pattern or more, cut by the edge of a page. The rest may be in any other page."""
        edges = np.arange(-window.address % PAGE_SIZE, len(data) + 1, PAGE_SIZE)
        last_bytes = edges[(window.start < edges) & (edges <= window.stop) & (edges >= 8)]
        first_bytes = edges[(window.start <= edges) & (edges < min(window.stop, len(data) - 7))]
        pieces = set()
        for width, index in self._halves.items():
            ending = matches_around(self.patterns, index, data, last_bytes - width)
            for start, size, number, offset in self._halves_among(ending):
                in_page = -(window.address + start) % PAGE_SIZE
                if offset == 0 and in_page <= size:
                    pieces.add(EdgePiece(window.address + start, number, 0, in_page))
            starting = matches_around(self.patterns, index, data, first_bytes)
            for start, size, number, offset in self._halves_among(starting):
                skipped = -(window.address + start) % PAGE_SIZE
                if offset + size == self.patterns.items[number].size and skipped < size:
                    address = window.address + start + skipped
                    pieces.add(EdgePiece(address, number, offset + skipped, size - skipped))
        return [each for each in pieces if 2 * each.size >= self.patterns.sizes[each.pattern]]

    def _halves_among(self, batches: Iterator[Matches]) -> Iterator[list[int]]:
        patterns = self.patterns
        for matches in batches:
            _, sizes, numbers, offsets = matches.T
            wholes = patterns.sizes[numbers]
            tells = patterns.bytes_in_runs(patterns.starts[numbers] + offsets, sizes) < sizes
            yield from matches[tells & (sizes < wholes) & (wholes <= 2 * sizes)].tolist()


def _thinned(patterns: Patterns, positions: Positions) -> Positions:
    """A form with longer fragments needs only 8 grams in a row somewhere in each of them."""
    numbers = patterns.pattern_at(positions)
    periods = np.maximum((patterns.fragments - _SAMPLE_WIDTH + 1) // 8, 1) * 8
    periods[patterns.skips_runs] = 8
    return np.compress((positions - patterns.starts[numbers]) % periods[numbers] < 8, positions)


def _distinct(matches: Matches) -> Matches:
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
