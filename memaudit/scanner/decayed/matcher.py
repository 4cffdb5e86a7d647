"""Follow each proven sighting to its neighbours, and count what is recognised."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from memaudit import stamp
from memaudit.arrays import (
    Bytes,
    Positions,
    expand_runs,
    runs_between,
    words_at_every_byte,
)
from memaudit.scanner.decayed.probes import GROUP, SPACING, Sightings, sight
from memaudit.scanner.tally import FORMS, Tally, add_runs, make_hits
from memaudit.scanner.window import Window
from memaudit.sorting import groups
from memaudit.units import MIB

_CHUNK = 2 * MIB
_FORM = FORMS.index("decayed")
# Flipped bits of a checksum's 128. Anything but the right stamp has about 64.
_CONVINCING = 34
_PLAUSIBLE = 52
_WITNESSES = 4
_CONVINCING_WITNESSES = 200


class DecayedMatcher:
    reach = 4 * SPACING

    def __init__(self, runs: Sequence[str] = ()) -> None:
        self._runs = runs

    def match(self, window: Window, tally: Tally) -> None:
        data = np.frombuffer(window.data, np.uint8)
        for start in range(window.start, window.stop, _CHUNK):
            stop = min(start + _CHUNK, window.stop)
            # Probes go by address, so that neighbouring chunks see the same ones.
            first = max(start - 2 * SPACING, 0)
            first += -(window.address + first) % SPACING
            sightings = sight(data, first, stop + 2 * SPACING)
            if not len(sightings):
                continue
            for key, chosen in groups(sightings["key"]):
                run, channel = stamp.Series.from_key(key)
                if channel != stamp.CONTROL and (not self._runs or run in self._runs):
                    chunk = window._replace(start=start, stop=stop)
                    _count(chunk, data, key, sightings[chosen], tally)


def recognisable(checksum_flips: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which of a row of stamps are close enough alone, or with the word of both neighbours."""
    found = checksum_flips <= _CONVINCING
    if found.all() or len(found) <= 2 * _WITNESSES:
        return found
    wide = checksum_flips.astype(np.uint16)
    sums = sum(wide[skip : len(wide) - _WITNESSES + 1 + skip] for skip in range(_WITNESSES))
    vouches = np.asarray(sums) <= _CONVINCING_WITNESSES
    inner = slice(_WITNESSES, -_WITNESSES)
    between = vouches[: -_WITNESSES - 1] & vouches[_WITNESSES + 1 :]
    found[inner] |= between & (checksum_flips[inner] <= _PLAUSIBLE)
    return found


def _count(chunk: Window, data: Bytes, key: int, sightings: Sightings, tally: Tally) -> None:
    positions, serials = _surroundings(sightings, len(data))
    checksum_flips, flips = _compare(data, stamp.Series.from_key(key), positions, serials)
    found = recognisable(checksum_flips)
    # A stamp at the end of a stretch may be cut in two, which is not decay.
    measured = found & np.roll(found, 1) & np.roll(found, -1)
    found &= (positions >= chunk.start) & (positions < chunk.stop)
    if not found.any():
        return
    measured &= found
    tally.bits_compared[key] += 8 * stamp.SIZE * int(np.count_nonzero(measured))
    tally.bits_flipped[key] += int(flips[measured].sum())
    serials = serials[found]
    firsts, counts = runs_between(np.diff(serials) != 1)
    add_runs(tally.recovered[key], serials[firsts].view(np.uint64), counts)
    if len(damaged := positions[found & (flips > 0)]):
        firsts, counts = runs_between(np.diff(damaged) != stamp.SIZE)
        starts = damaged[firsts]
        tally.hits.append(
            make_hits(chunk.address, starts, key, stamp.SIZE, _FORM, count=counts, whole=False)
        )


def _surroundings(sightings: Sightings, size: int) -> tuple[Positions, Positions]:
    """Each sighting's group of stamps and the two beside it, once: positions and serials."""
    origins = sightings["position"] - sightings["serial"] * stamp.SIZE
    order = np.lexsort((sightings["serial"], origins))
    origins, groups = origins[order], sightings["serial"][order] // GROUP
    lows = np.maximum((groups - 1).clip(0) * GROUP, -(origins // stamp.SIZE))
    highs = np.minimum((groups + 2) * GROUP, (size - origins) // stamp.SIZE)
    follows = np.flatnonzero(origins[1:] == origins[:-1]) + 1
    lows[follows] = np.maximum(lows[follows], highs[follows - 1])
    serials = expand_runs(lows, highs - lows)
    return np.repeat(origins, highs - lows) + serials * stamp.SIZE, serials


def _compare(
    data: Bytes, series: stamp.Series, positions: Positions, serials: Positions
) -> tuple[NDArray[np.uint8], NDArray[np.uint16]]:
    """How many bits of each checksum are wrong, and how many of each whole stamp."""
    head, label, first, second = (
        np.bitwise_count(expected ^ words_at_every_byte(data[8 * word :])[positions])
        for word, expected in enumerate(stamp.words(series, serials.view(np.uint64)))
    )
    return first + second, (head + label).astype(np.uint16) + (first + second)
