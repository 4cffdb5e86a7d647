"""Find and validate stamps, in every form that docs/stamps.md lists."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import stringzilla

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
# Large enough to pay for NumPy's calls; small enough that its temporaries disturb little.
_CHUNK = 512 * KIB
_BLANK = bytes(512 * KIB)
_SHORTEST_SOLID = 1024
_FALSE_ANCHORS_TO_SKIP = 16
_FORMAT = bytes([stamp.FORMAT_BYTE])
_FORMAT_INDEX = len(stamp.MAGIC)


class _Form(NamedTuple):
    number: int
    offsets: Positions
    """Where each byte of the stamp lies, from its anchor."""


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
_FORMAT_OFFSETS = {int(form.offsets[_FORMAT_INDEX]) for form in (_PLAIN, *_PIXEL_FORMS)}


class StampMatcher:
    reach = 64

    def __init__(self, *, runs: Sequence[str] = (), trace: bool = False) -> None:
        self._runs = runs
        self.ignored_runs: set[str] = set()
        self._trace = trace

    def match(self, window: Window, tally: Tally) -> None:
        for part in _parts_with_data(window):
            self._match_part(part, tally)

    def _match_part(self, window: Window, tally: Tally) -> None:
        text = stringzilla.Str(window.data)
        data = np.frombuffer(window.data, np.uint8)
        position = window.start
        limit = min(window.stop + len(_ANCHOR) - 1, len(data))
        while position < window.stop and (start := _next_anchor(text, position, limit)) >= 0:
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
        anchors = _likely_anchors(data, start, stop)
        for form in (_PLAIN, *_PIXEL_FORMS):
            if not len(anchors):
                return
            low = np.searchsorted(anchors, -form.offsets.min())
            fitting = anchors[low : np.searchsorted(anchors, len(data) - form.offsets.max())]
            likely = fitting[data[fitting + form.offsets[_FORMAT_INDEX]] == stamp.FORMAT_BYTE]
            # A damaged plain stamp has anchors for every form, but not the rest of their magic.
            for offset in set(form.offsets[:_FORMAT_INDEX].tolist()) - set(range(len(_ANCHOR))):
                likely = likely[data[likely + offset] == stamp.MAGIC_BYTE]
            if not len(likely):
                continue
            words = _gather(data, likely, form)
            valid = stamp.are_valid(*words)
            if valid.any():
                likely = likely[valid]
                self._record(base, likely, [each[valid] for each in words], form, tally)
                if form is _PLAIN:
                    anchors = _outside_magic(anchors, likely)

    def _record(
        self, base: int, anchors: Positions, words: Sequence[Words], form: _Form, tally: Tally
    ) -> None:
        head, label, _, check = words
        base += int(form.offsets.min())
        size = int(np.ptp(form.offsets)) + 1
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


def _parts_with_data(window: Window) -> Iterator[Window]:
    """Much of RAM is zeros, and comparing is faster than searching."""
    start = window.start
    for edge in range(window.start, window.stop, len(_BLANK)):
        end = min(edge + len(_BLANK), window.stop)
        if _BLANK.startswith(window.data[edge:end]):
            if start < edge:
                yield window._replace(start=start, stop=edge)
            start = end
    if start < window.stop:
        yield window._replace(start=start)


def _next_anchor(text: stringzilla.Str, position: int, limit: int) -> int:
    """Or -1. Passes over a few that chance has made, since each would cost a whole chunk."""
    start: int = text.find(_ANCHOR, position, limit)
    for _ in range(_FALSE_ANCHORS_TO_SKIP):
        if start < 0 or text.find(_FORMAT, start, start + max(_FORMAT_OFFSETS) + 1) >= 0:
            break
        start = text.find(_ANCHOR, start + 1, limit)
    return start


def _lowest(ranks: Words, among: Positions) -> Positions:
    """Ranks are uniform, so a threshold nearly always leaves enough of them, and few to sort."""
    share = 2 * TRACERS_PER_NEEDLE / len(among)
    if share < 1 and len(few := among[ranks[among] < int(share * 2**64)]) >= TRACERS_PER_NEEDLE:
        among = few
    return np.take(among, sort_order(ranks[among])[:TRACERS_PER_NEEDLE])


def _likely_anchors(data: Bytes, start: int, stop: int) -> Positions:
    """Three magic bytes with the format byte near. A grey picture has only the former."""
    size = min(stop, len(data) - max(_FORMAT_OFFSETS)) - start
    if size <= 0:
        return np.empty(0, np.intp)
    part = data[start : start + size + max(_FORMAT_OFFSETS)]
    is_magic, is_format = part == stamp.MAGIC_BYTE, part == stamp.FORMAT_BYTE
    likely = np.zeros(size, np.bool_)
    for offset in _FORMAT_OFFSETS:
        likely |= is_format[offset : offset + size]
    for offset in range(len(_ANCHOR)):
        likely &= is_magic[offset : offset + size]
    return np.flatnonzero(likely) + start


def _outside_magic(anchors: Positions, plain_stamps: Positions) -> Positions:
    """A plain stamp's magic holds three anchors, which no other form can use."""
    taken = np.zeros(anchors[-1] - anchors[0] + len(stamp.MAGIC), np.bool_)
    for offset in range(len(stamp.MAGIC) - len(_ANCHOR) + 1):
        taken[plain_stamps + (offset - anchors[0])] = True
    return np.compress(~taken[anchors - anchors[0]], anchors)


def _gather(data: Bytes, anchors: Positions, form: _Form) -> list[Words]:
    if form is _PLAIN:
        word_at = words_at_every_byte(data)
        return [word_at[anchors + offset] for offset in range(0, stamp.SIZE, 8)]
    return [data[anchors[:, None] + part].view("<u8")[:, 0] for part in form.offsets.reshape(4, 8)]
