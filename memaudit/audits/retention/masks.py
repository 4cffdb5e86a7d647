"""The test for data that survived under a repeating XOR mask, as memory scramblers leave it."""

import math

import numpy as np

from memaudit import stamp
from memaudit.audits.retention.pages import STAMPS_PER_PAGE, Frames
from memaudit.history.trials import Mask
from memaudit.sorting import distinct
from memaudit.stamp import Words

SIGMAS = 9
"""How far a count must be from chance. Hoeffding's bound for that is 3e-18."""

_SPAN_PAGES = 2048
_PAIRS = 4096
# In stamps: every distance up to 16 KiB, then the powers of two up to 4 MiB.
_LAGS = (*range(1, 513), *(1 << power for power in range(10, 18)))


class _Span:
    def __init__(self, number: int) -> None:
        self.number = number
        self.residue = np.zeros((_SPAN_PAGES, STAMPS_PER_PAGE), np.uint64)
        self.present = np.zeros(_SPAN_PAGES, np.bool_)


class MaskSample:
    """Of the pages that it is given, it keeps the 8 MiB of addresses that hold the most."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []

    def add(self, frames: Frames, residue: Words) -> None:
        numbers, places = np.divmod(frames, _SPAN_PAGES)
        for number in distinct(numbers).tolist():
            if not self._spans or self._spans[-1].number != number:
                self._spans = [*self._fullest(), _Span(number)]
            span, chosen = self._spans[-1], numbers == number
            span.residue[places[chosen]] = residue[chosen]
            span.present[places[chosen]] = True

    def find_mask(self) -> Mask | None:
        return next((_find_mask(span) for span in self._fullest()), None)

    def _fullest(self) -> list[_Span]:
        return sorted(self._spans, key=lambda span: span.present.sum())[-1:]


def _find_mask(span: _Span) -> Mask | None:
    """Under a mask, a wrong bit is mostly wrong again one period on. Decay never does that."""
    residue, present = span.residue.ravel(), span.present.repeat(STAMPS_PER_PAGE)
    places = np.flatnonzero(present)
    # An odd step meets every part of a mask.
    places = places[:: len(places) // _PAIRS | 1]
    masks = []
    for lag in _LAGS:
        paired = places[places + lag < len(present)]
        paired = paired[present[paired + lag]]
        here, there = residue[paired], residue[paired + lag]
        wrong, again = (int(np.bitwise_count(each).sum()) for each in (here, here & there))
        if 2 * again - wrong > SIGMAS * math.sqrt(wrong):
            differing = float(np.bitwise_count(here ^ there).mean()) / 64
            masks.append((lag, differing, 2 / math.sqrt(64 * len(paired))))
    if not masks:
        return None
    # Multiples of the period fit as well as the period, within their noise.
    ceiling = min(differing + noise for _, differing, noise in masks)
    lag, differing, _ = next(each for each in masks if each[1] - each[2] <= ceiling)
    error_rate = (1 - math.sqrt(max(1 - 2 * differing, 0))) / 2
    return Mask(period=lag * stamp.SIZE, error_rate=error_rate)
