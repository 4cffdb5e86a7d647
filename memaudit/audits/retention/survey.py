"""Hold a source against what a trial wrote, page by page."""

import math

import numpy as np

from memaudit.arrays import runs_between
from memaudit.audits.retention import pages
from memaudit.audits.retention.masks import SIGMAS, MaskSample
from memaudit.audits.retention.pages import BITS_PER_PAGE, FATES, Frames
from memaudit.history.trials import RETAINED, Boot, Fate, MapCell, Mask, Measurement, Stretch
from memaudit.images.source import Source
from memaudit.ranges import PAGE_SIZE
from memaudit.scanner.decayed.matcher import DecayedMatcher
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Window
from memaudit.sorting import sort_order
from memaudit.stamp import Series

_MAP_CELLS = 1024
_RANGES_LIMIT = 1000
_COUNTS = ("intact", "recovered", "ones_written", "fell", "rose", "checksum_flips")
_TOTALS = np.dtype([(name, np.int64) for name in (*_COUNTS, "pages")])
_RATED = [FATES.index("intact"), FATES.index("decayed")]


class Survey:
    reach = DecayedMatcher.reach

    def __init__(self, series: Series, frames: Frames) -> None:
        """`frames` are the numbers of the tested pages, in rising order."""
        self._series, self._frames = series, frames
        self._fates = np.full(len(frames), FATES.index("unread"), np.uint8)
        self._pages_per_cell = -(-len(frames) // _MAP_CELLS)
        self._totals = np.zeros((-(-len(frames) // self._pages_per_cell), len(FATES)), _TOTALS)
        self._samples: dict[Fate, MaskSample] = {"decayed": MaskSample(), "random": MaskSample()}
        self._anywhere = Tally()
        self._found_in_place = False

    def add(self, window: Window) -> None:
        start = -(-(window.address + window.start) // PAGE_SIZE)
        stop = min(
            -(-(window.address + window.stop) // PAGE_SIZE),
            (window.address + len(window.data)) // PAGE_SIZE,
        )
        if start < stop and start <= int(self._frames[-1]):
            edges = np.array([start, min(stop, int(self._frames[-1]) + 1)], np.uint32)
            low, high = self._frames.searchsorted(edges)
            if low < high:
                memory = window.data[start * PAGE_SIZE - window.address :]
                self._compare(memory[: (stop - start) * PAGE_SIZE], start, np.arange(low, high))
        if not self._found_in_place:
            # The addresses may be mapped differently now, or the image may not give them.
            DecayedMatcher([self._series.run]).match(window, self._anywhere)
            self._anywhere.hits.clear()

    def _compare(self, memory: memoryview, first_frame: int, ranks: np.ndarray) -> None:
        frames = self._frames[ranks]
        found = pages.columns(memory).take(frames - first_frame, axis=1)
        outcome = pages.compare(found, self._series, frames)
        self._fates[ranks] = outcome.fates
        self._found_in_place |= bool(outcome.recovered.any())
        places = ranks // self._pages_per_cell, outcome.fates
        np.add.at(self._totals["pages"], places, 1)
        for name in _COUNTS:
            np.add.at(self._totals[name], places, getattr(outcome, name))
        for fate, sample in self._samples.items():
            chosen = outcome.fates == FATES.index(fate)
            sample.add(frames[chosen], outcome.residue[chosen])

    def finish(self, source: Source, boot: Boot, *, still_reserved: bool) -> Measurement:
        mask = self._unmask()
        self._join_stripes()
        totals = self._totals
        ranges, truncated = self._ranges()
        sizes = (PAGE_SIZE * totals["pages"].sum(0)).tolist()
        sizes[FATES.index("unread")] = PAGE_SIZE * len(self._frames) - sum(sizes)
        measurement = Measurement(
            origin=source.origin,
            live=source.live,
            boot=boot,
            still_reserved=still_reserved,
            doubts=list(source.doubts),
            intact=int(totals["intact"].sum()),
            recovered=int(totals["recovered"].sum()),
            faint_error_rate=self._faint_trace(),
            mask=mask,
            bytes_by_fate={fate: size for fate, size in zip(FATES, sizes, strict=True) if size},
            ranges=ranges,
            truncated=truncated,
            cell_size=self._pages_per_cell * PAGE_SIZE,
            cells=[self._cell(number, mask) for number in range(len(totals))],
        )
        self._add_rates(measurement)
        return measurement

    def _add_rates(self, measurement: Measurement) -> None:
        rated, anywhere, key = self._totals[:, _RATED], self._anywhere, self._series.key
        if count := int(rated["pages"].sum()):
            ones, fell, rose = (int(rated[name].sum()) for name in ("ones_written", "fell", "rose"))
            measurement.bit_error_rate = _error_rate(rated)
            measurement.one_to_zero = fell / ones
            measurement.zero_to_one = rose / (count * BITS_PER_PAGE - ones)
        elif anywhere.bits_compared[key] and not self._found_in_place:
            measurement.moved, measurement.recovered = True, len(anywhere.recovered[key])
            measurement.bit_error_rate = anywhere.bits_flipped[key] / anywhere.bits_compared[key]

    def _unmask(self) -> Mask | None:
        """A short mask can leave enough bits alone to pass for decay, so that is tested too."""
        found = None
        for fate, sample in self._samples.items():
            if mask := sample.find_mask():
                found = mask
                self._rename(fate, "scrambled")
        return found

    def _join_stripes(self) -> None:
        """A ground state has stripes of both ones and zeros. Ones alone are a fill."""
        counts = self._totals["pages"].sum(0)
        ground, cleared = counts[FATES.index("ground")], counts[FATES.index("cleared")]
        blank = self._totals[:, [FATES.index("ground"), FATES.index("cleared")]]
        ones = int(blank["ones_written"].sum() + blank["rose"].sum() - blank["fell"].sum())
        blank_bits = (ground + cleared) * BITS_PER_PAGE
        if 4 * ground >= ground + cleared and blank_bits / 4 <= ones <= 3 * blank_bits / 4:
            self._rename("cleared", "ground")
        else:
            self._rename("ground", "cleared")

    def _rename(self, old: Fate, new: Fate) -> None:
        before, after = FATES.index(old), FATES.index(new)
        self._fates[self._fates == before] = after
        for name in (*_COUNTS, "pages"):
            self._totals[name][:, after] += self._totals[name][:, before]
            self._totals[name][:, before] = 0

    def _faint_trace(self) -> float | None:
        rest = self._totals[:, [fate not in RETAINED for fate in FATES]]
        bits = int(rest["pages"].sum()) * pages.CHECKSUM_BITS_PER_PAGE
        flips = int(rest["checksum_flips"].sum())
        return flips / bits if bits - 2 * flips > SIGMAS * math.sqrt(bits) else None

    def _ranges(self) -> tuple[list[Stretch], bool]:
        """The longest, if there are too many."""
        frames, fates = self._frames, self._fates
        firsts, counts = runs_between((np.diff(frames) != 1) | (np.diff(fates) != 0))
        kept = np.sort(sort_order(-counts)[:_RANGES_LIMIT])
        rows = (each.tolist() for each in (frames[firsts[kept]], counts[kept], fates[firsts[kept]]))
        return [
            Stretch(frame * PAGE_SIZE, (frame + count) * PAGE_SIZE, FATES[fate])
            for frame, count, fate in zip(*rows, strict=True)
        ], len(kept) < len(firsts)

    def _cell(self, number: int, mask: Mask | None) -> MapCell:
        first = number * self._pages_per_cell
        counts = np.bincount(self._fates[first : first + self._pages_per_cell], None, len(FATES))
        retained = [fate for fate in RETAINED if counts[FATES.index(fate)]]
        fate = max(retained or FATES, key=lambda each: counts[FATES.index(each)])
        rate = _error_rate(self._totals[number, _RATED])
        if mask and fate == "scrambled":
            rate = mask.error_rate
        address = int(self._frames[first]) * PAGE_SIZE
        return MapCell(address, fate, rate and float(f"{rate:.3g}"))


def _error_rate(totals: np.ndarray) -> float | None:
    bits = int(totals["pages"].sum()) * BITS_PER_PAGE
    return int(totals["fell"].sum() + totals["rose"].sum()) / bits if bits else None
