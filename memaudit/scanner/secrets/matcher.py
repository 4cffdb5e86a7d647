"""Find whole secrets and fragments, at a cost that hardly depends on how many there are.

Any 12 bytes hold 5 that start at a multiple of 8. So one hash of each aligned word rules out
nearly all memory, and the few words that pass are grown into matches byte by byte.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memaudit.ranges import PAGE_SIZE
from memaudit.scanner.arrays import Bytes, Positions, is_blank, words_at_every_byte
from memaudit.scanner.secrets.forms import FRAGMENT
from memaudit.scanner.secrets.patterns import GramFilter, GramIndex, Patterns
from memaudit.scanner.secrets.reading import Secrets
from memaudit.scanner.tally import FIRST_SECRET, EdgePiece, Tally, make_hits
from memaudit.scanner.window import Window

_SAMPLE_WIDTH = 5
_WORDS_AT_ONCE = 16384
_CANDIDATES_AT_ONCE = 4096


class _Match(NamedTuple):
    start: int
    size: int
    pattern: int
    offset: int


class SecretMatcher:
    def __init__(self, secrets: Secrets) -> None:
        self.patterns = patterns = Patterns(secrets)
        self.reach = 2 * int(patterns.sizes.max())
        self._samples = GramFilter(patterns, _SAMPLE_WIDTH, patterns.gram_positions(_SAMPLE_WIDTH))
        self._words = GramIndex(patterns, 8, patterns.gram_positions(8))
        self._halves = {8: self._words}
        if patterns.sizes.min() < 16:
            self._halves[4] = GramIndex(patterns, 4, patterns.gram_positions(4, shorter_than=16))
        self._phases = (0,) if patterns.sizes.min() >= FRAGMENT else (0, 4)
        self._hashes = np.frombuffer(secrets.allocate(8 * _WORDS_AT_ONCE), np.uint64)

    def match(self, window: Window, tally: Tally) -> None:
        data = np.frombuffer(window.data, np.uint8)
        if len(data) < 8:
            return
        matches: set[_Match] = set()
        for samples in self._passing_samples(data):
            # A match that holds a sample holds a whole word that starts up to 3 bytes before it.
            near = samples[:, None] - (range(4) if len(self._phases) > 1 else (0, 3))
            starts = near.ravel().clip(0, len(data) - 8)
            matches.update(self._grow(data, *self._words.look_up(data, starts), fragments=True))
        best = [
            each for each in self._best(window, matches) if window.start <= each[0] < window.stop
        ]
        if best:
            starts, sizes, numbers, _ = np.array(best).T
            _, whole_sizes, secrets, forms, *_ = np.array(
                [self.patterns.items[n] for n in numbers]
            ).T
            whole = sizes == whole_sizes
            needles = secrets + FIRST_SECRET
            tally.hits.append(make_hits(window.address, starts, needles, sizes, forms, whole=whole))
        tally.edge_pieces += self._edge_pieces(window, data)

    def _passing_samples(self, data: Bytes) -> Iterator[Positions]:
        gram = self._samples
        # The last word may not be aligned, so it is always looked at.
        found, count = [np.array([len(data) - 8])], 0
        for phase in self._phases:
            words = words_at_every_byte(data)[phase::8]
            for first in range(0, len(words), _WORDS_AT_ONCE):
                part = words[first : first + _WORDS_AT_ONCE]
                if is_blank(part):
                    continue
                hashes = np.multiply(part, gram.multiplier, out=self._hashes[: len(part)])
                hashes >>= gram.shift
                passing = gram.table.take(hashes.view(np.intp), mode="wrap").nonzero()[0]
                found.append(passing * 8 + (first * 8 + phase))
                count += len(passing)
                if count >= _CANDIDATES_AT_ONCE:
                    yield np.concatenate(found)
                    found, count = [], 0
        if found:
            yield np.concatenate(found)

    def _grow(
        self, data: Bytes, at: Positions, in_patterns: Positions, *, fragments: bool
    ) -> Iterator[_Match]:
        """The longest agreement around each pair; with `fragments`, only those that count."""
        if not len(at):
            return
        patterns = self.patterns
        numbers = patterns.pattern_at(in_patterns)
        offsets = in_patterns - patterns.starts[numbers]
        room_after = np.minimum(patterns.sizes[numbers] - offsets, len(data) - at)
        after = _agreement(data, at, patterns.bytes, in_patterns, room_after, 1)
        room_before = np.where(after > 0, np.minimum(offsets, at), 0)
        before = _agreement(data, at - 1, patterns.bytes, in_patterns - 1, room_before, -1)
        kept = before + after >= (patterns.fragments[numbers] if fragments else 1)
        columns = (at - before, before + after, numbers, offsets - before)
        yield from map(_Match, *(column[kept].tolist() for column in columns))

    def _best(self, window: Window, matches: set[_Match]) -> Iterator[_Match]:
        """One occurrence often matches several forms, as ASCII does both byte orders of UTF-16."""
        items = self.patterns.items

        def rank(match: _Match) -> tuple[bool, bool, int, int, int]:
            pattern = items[match.pattern]
            misaligned = (window.address + match.start - match.offset) % pattern.alignment > 0
            return match.size < pattern.size, misaligned, -match.size, match.pattern, match.start

        taken: set[tuple[int, int]] = set()
        in_whole: set[int] = set()
        for match in sorted(matches, key=rank):
            secret = items[match.pattern].secret
            covered = range(match.start, match.start + match.size)
            whole = match.size == items[match.pattern].size
            # Keys often share a prefix: a whole one explains any fragment that lies within it.
            if (secret, covered[match.size // 2]) in taken or (
                not whole and in_whole.issuperset(covered)
            ):
                continue
            taken.update((secret, byte) for byte in covered)
            if whole:
                in_whole.update(covered)
            yield match

    def _edge_pieces(self, window: Window, data: Bytes) -> Iterator[EdgePiece]:
        """Half a pattern or more, cut by the edge of a page. The rest may be in any other page."""
        edges = np.arange(-window.address % PAGE_SIZE, len(data) + 1, PAGE_SIZE)
        last_bytes = edges[(window.start < edges) & (edges <= window.stop) & (edges >= 8)]
        first_bytes = edges[(window.start <= edges) & (edges < min(window.stop, len(data) - 7))]
        pieces = set()
        for width, index in self._halves.items():
            ending = index.look_up(data, last_bytes - width)
            for start, size, number, offset in self._grow(data, *ending, fragments=False):
                in_page = -(window.address + start) % PAGE_SIZE
                if offset == 0 and in_page <= size:
                    pieces.add((size, EdgePiece(window.address + start, number, 0, in_page)))
            starting = index.look_up(data, first_bytes)
            for start, size, number, offset in self._grow(data, *starting, fragments=False):
                skipped = -(window.address + start) % PAGE_SIZE
                if offset + size == self.patterns.items[number].size and skipped < size:
                    address = window.address + start + skipped
                    pieces.add((size, EdgePiece(address, number, offset + skipped, size - skipped)))
        for matched, piece in pieces:
            whole = self.patterns.items[piece.pattern].size
            if matched < whole <= 2 * piece.size:
                yield piece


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
