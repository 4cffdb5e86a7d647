"""Find and validate stamps, in every form that docs/stamps.md lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ahocorasick_rs import BytesAhoCorasick

from memaudit import stamp
from memaudit.arrays import (
    Bytes,
    Positions,
    expand_runs,
    runs_between,
    words_at_every_byte,
)
from memaudit.scanner.tally import FORMS, TRACER, TRACERS_PER_NEEDLE, Tally, add_runs, make_hits
from memaudit.scanner.window import Window
from memaudit.sorting import groups, sort_order
from memaudit.stamp import Words
from memaudit.units import KIB

# Every form holds one pixel that is all magic. That pixel is a stamp's anchor.
_ANCHOR = stamp.MAGIC[:3]
# Given one pattern, this is Rust's memmem, which keeps up with the memory bus.
_find_anchors = BytesAhoCorasick([_ANCHOR]).find_matches_as_indexes
# Large enough to pay for NumPy's calls; small enough that its temporaries disturb little.
_CHUNK = 512 * KIB
_SHORTEST_SEARCH, _LONGEST_SEARCH = 2 * KIB, 256 * KIB
_SHORTEST_SOLID = 1024
_FALSE_ANCHORS_TO_SKIP = 16
_FORMAT_INDEX = len(stamp.MAGIC)


@dataclass
class _Form:
    number: int
    offsets: Positions
    """Where each byte of the stamp lies, from its anchor."""

    @cached_property
    def first(self) -> int:
        return int(self.offsets.min())

    @cached_property
    def last(self) -> int:
        return int(self.offsets.max())


def _pixel_forms() -> Iterator[_Form]:
    for name, pitch, swapped in (
        ("pixels", 4, False),
        ("pixels-swapped", 4, True),
        ("packed-pixels-swapped", 3, True),
    ):
        for bytes_before_anchor in range(3):
            pixel, colour = np.divmod(np.arange(stamp.SIZE) - bytes_before_anchor, 3)
            yield _Form(FORMS.index(name), pixel * pitch + (2 - colour if swapped else colour))


_PLAIN = _Form(FORMS.index("plain"), np.arange(stamp.SIZE))
_PIXEL_FORMS = list(_pixel_forms())
_FORMAT_OFFSETS = [int(form.offsets[_FORMAT_INDEX]) for form in (_PLAIN, *_PIXEL_FORMS)]
_NEAREST_FORMAT, _FARTHEST_FORMAT = min(_FORMAT_OFFSETS), max(_FORMAT_OFFSETS)


class StampMatcher:
    reach = 64

    def __init__(self, *, runs: Sequence[str] = (), trace: bool = False) -> None:
        self._runs = runs
        self.ignored_runs: set[str] = set()
        self._trace = trace

    def match(self, window: Window, tally: Tally) -> None:
        data = np.frombuffer(window.data, np.uint8)
        position = window.start
        while (start := _next_anchor(window.data, position, window.stop)) < window.stop:
            stop = min(start + _CHUNK, window.stop)
            position = self._match_solid(window.address, data, start, stop, tally)
            if position == start:
                self._match_scattered(window.address, data, start, stop, tally)
                position = stop

    def _match_solid(self, base: int, data: Bytes, start: int, stop: int, tally: Tally) -> int:
        """Take stamps that lie end to end without searching. Returns where they stop."""
        count = min(-((start - stop) // stamp.SIZE), (len(data) - start) // stamp.SIZE)
        rows = data[start : start + count * stamp.SIZE].reshape(count, stamp.SIZE)
        count = int(np.append(rows[:, _FORMAT_INDEX] == stamp.FORMAT_BYTE, False).argmin())
        if count < _SHORTEST_SOLID:
            return start
        words = [column.copy() for column in rows[:count].view("<u8").T]
        if not stamp.are_valid(*words).all():
            return start
        end = start + count * stamp.SIZE
        self._record(base, np.arange(start, end, stamp.SIZE), words, _PLAIN, tally)
        return end

    def _match_scattered(self, base: int, data: Bytes, start: int, stop: int, tally: Tally) -> None:
        marks = _format_bytes(data, start, stop)
        for form in (_PLAIN, *_PIXEL_FORMS):
            if not len(marks):
                return
            chosen = _with_magic(data, marks, form, start, stop)
            if not len(chosen):
                continue
            anchors = marks[chosen] - form.offsets[_FORMAT_INDEX]
            words = _gather(data, anchors, form)
            if (valid := stamp.are_valid(*words)).any():
                self._record(base, anchors[valid], [each[valid] for each in words], form, tally)
                marks = np.delete(marks, chosen[valid])

    def _record(
        self, base: int, anchors: Positions, words: Sequence[Words], form: _Form, tally: Tally
    ) -> None:
        head, label, _, check = words
        base += form.first
        size = form.last - form.first + 1
        # From here on the work follows runs of consecutive stamps, not stamps.
        firsts, counts = runs_between(
            ~stamp.are_consecutive(head, label) | (np.diff(anchors) != size)
        )
        keys = stamp.series_keys(head[firsts], label[firsts])
        for key, chosen in groups(keys):
            first, count = firsts[chosen], counts[chosen]
            add_runs(tally.serials[key], stamp.serials(label[first]), count)
            run, channel = stamp.Series.from_key(key)
            unwanted = run in self.ignored_runs or (self._runs and run not in self._runs)
            if unwanted or channel == stamp.CONTROL:
                continue
            starts = anchors[first]
            joined, _ = runs_between(starts[1:] != starts[:-1] + count[:-1] * size)
            totals = np.add.reduceat(count, joined)
            tally.hits.append(make_hits(base, starts[joined], key, size, form.number, count=totals))
            if self._trace:
                lowest = _lowest(check, expand_runs(first, count))
                addresses = make_hits(base, anchors[lowest], key, size, form.number)["address"]
                columns = [check[lowest], stamp.serials(label[lowest]), addresses]
                tally.add_tracers(key, np.column_stack(columns).view(TRACER).ravel())


def _next_anchor(data: memoryview, position: int, stop: int) -> int:
    """Or `stop`. Passes over a few that chance has made, since each would cost a whole chunk."""
    # Each search lists all its matches, so it starts short: stamps come in crowds.
    size = _SHORTEST_SEARCH
    while position < stop:
        end = min(position + size, stop)
        matches = _find_anchors(data[position : end + len(_ANCHOR) - 1])
        for number, (_, first, last) in enumerate(matches):
            # Matches do not overlap, so the true anchor may start at any byte of one.
            following = data[position + first : position + last + _FARTHEST_FORMAT]
            if number == _FALSE_ANCHORS_TO_SKIP or stamp.FORMAT_BYTE in following:
                return position + first
        position, size = end, min(8 * size, _LONGEST_SEARCH)
    return stop


def _lowest(ranks: Words, among: Positions) -> Positions:
    """Ranks are uniform, so a threshold nearly always leaves enough of them, and few to sort."""
    share = 2 * TRACERS_PER_NEEDLE / len(among)
    if share < 1 and len(few := among[ranks[among] < int(share * 2**64)]) >= TRACERS_PER_NEEDLE:
        among = few
    return np.take(among, sort_order(ranks[among])[:TRACERS_PER_NEEDLE])


def _format_bytes(data: Bytes, start: int, stop: int) -> Positions:
    """Those that may belong to an anchor in this stretch. A stamp has one, and three anchors."""
    first = start + _NEAREST_FORMAT
    marks = np.flatnonzero(data[first : stop + _FARTHEST_FORMAT] == stamp.FORMAT_BYTE) + first
    follows_magic = np.zeros(len(marks), np.bool_)
    for distance in range(_NEAREST_FORMAT, _FARTHEST_FORMAT + 1, len(_ANCHOR)):
        follows_magic |= data.take(marks - distance, mode="clip") == stamp.MAGIC_BYTE
    return marks.compress(follows_magic)


def _with_magic(data: Bytes, marks: Positions, form: _Form, start: int, stop: int) -> Positions:
    """Which of `marks` have this form's magic, and its anchor in the stretch."""
    *magic, distance = form.offsets[: _FORMAT_INDEX + 1].tolist()
    first, last = max(start, -form.first), min(stop, len(data) - form.last)
    low, high = marks.searchsorted((first + distance, last + distance))
    starts = marks[low:high] - (distance - form.first)
    matching = np.ones(len(starts), np.bool_)
    for offset in reversed(magic):
        matching &= data[offset - form.first :].take(starts) == stamp.MAGIC_BYTE
        if not matching.any():
            break
    chosen: Positions = matching.nonzero()[0] + low
    return chosen


def _gather(data: Bytes, anchors: Positions, form: _Form) -> list[Words]:
    if form is _PLAIN:
        word_at = words_at_every_byte(data)
        return [word_at[anchors + offset] for offset in range(0, stamp.SIZE, 8)]
    return [data[anchors[:, None] + part].view("<u8")[:, 0] for part in form.offsets.reshape(4, 8)]
