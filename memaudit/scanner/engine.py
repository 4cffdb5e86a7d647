"""One pass of every matcher over a source."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from memaudit.errors import UnreadableError
from memaudit.images.source import SeekableSource, Source
from memaudit.ranges import Gap, Range, total_size
from memaudit.scanner.sequential import PassBuffer
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Matcher, Window
from memaudit.units import MIB

_PART_SIZE = 64 * MIB
_BLOCK_SIZE = MIB
_WORTH_FORKING = 32 * MIB


def _keep_heap_warm() -> None:
    """Have malloc keep the pages that NumPy's temporaries use.

    Otherwise each block takes fresh ones, which halves the speed and overwrites evidence.
    Freeing one large block is what makes glibc raise its thresholds.
    """
    np.empty(16 * MIB, np.uint8)
    np.ones(2 * MIB, np.uint8)


class Scanner:
    """Its buffer is taken at once, so a scanner made early disturbs nothing later."""

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        self._matchers = matchers
        self._reach = max(matcher.reach for matcher in matchers)
        self._block_size = max(_BLOCK_SIZE, 64 * self._reach)
        self._buffer = PassBuffer(self._block_size, self._reach)
        _keep_heap_warm()

    def scan(
        self, source: Source, before_search: Callable[[Range], None] | None = None
    ) -> Iterator[Tally]:
        """Tallies of consecutive stretches, as they are done. `before_search` is for live ones."""
        if (
            isinstance(source, SeekableSource)
            and source.may_fork
            and total_size(source.ranges) >= _WORTH_FORKING
        ):
            from memaudit.scanner.parallel import scan_parts

            jobs = len(os.sched_getaffinity(0))
            size = min(_PART_SIZE, max(total_size(source.ranges) // (4 * jobs) // MIB, 4) * MIB)
            parts = [part for whole in source.ranges for part in whole.pieces(size)]
            fast, careful = (partial(self._scan_part, source, mapped) for mapped in (True, False))
            yield from scan_parts(parts, fast, careful, jobs)
            return
        for window in self._buffer.windows(source):
            if before_search:
                before_search(Range(window.address, window.address + len(window.data)))
            tally = Tally()
            self._match(window, tally)
            yield tally

    def _match(self, window: Window, tally: Tally) -> None:
        for matcher in self._matchers:
            matcher.match(window, tally)
        tally.scanned_bytes += window.stop - window.start

    def _scan_part(self, source: SeekableSource, mapped: bool, part: Range) -> Tally:
        tally = Tally()
        whole = source.ranges[bisect_right(source.ranges, part.start, key=lambda r: r.start) - 1]
        position = part.start
        while position < part.end:
            rest = Range(position, part.end)
            window = self._map(source, whole, rest) if mapped else None
            if window is None:
                # One block is read with a copy; that also gets past a seam between two extents.
                block = next(rest.pieces(self._block_size))
                try:
                    window = self._read(source, whole, block)
                except UnreadableError as error:
                    tally.gaps.append(Gap(block.start, block.end, str(error)))
                    position = block.end
                    continue
            self._match(window, tally)
            position = window.address + window.stop
        if tally.hits:
            tally.hits = [np.concatenate(tally.hits)]
        return tally

    def _with_margins(self, part: Range, whole: Range) -> Range:
        reach = self._reach
        return Range(max(part.start - reach, whole.start), min(part.end + reach, whole.end))

    def _map(self, source: SeekableSource, whole: Range, part: Range) -> Window | None:
        wanted = self._with_margins(part, whole)
        data = source.map(wanted.start, wanted.size)
        if data is None:
            return None
        start = part.start - wanted.start
        stop = start + part.size if len(data) == wanted.size else len(data) - self._reach
        return Window(wanted.start, data, start, stop) if stop > start else None

    def _read(self, source: SeekableSource, whole: Range, part: Range) -> Window:
        wanted = self._with_margins(part, whole)
        data = self._buffer.memory.view[: wanted.size]
        source.read_into(wanted.start, data)
        return Window(wanted.start, data, part.start - wanted.start, part.end - wanted.start)
