"""Sample memory for what may be decayed stamps, guess which they are, and prove the guess."""

import numpy as np
from numpy.typing import NDArray

from memaudit import stamp
from memaudit.arrays import Bytes, Positions
from memaudit.stamp import Words

GROUP = 64
"""Stamps from one probe to the next. Any page of stamps, however it lies, holds two probes."""
SPACING = GROUP * stamp.SIZE

# The stamp with this serial, of the series with this key, starts at this position.
SIGHTING = np.dtype([("key", "<u8"), ("position", np.intp), ("serial", np.intp)])
Sightings = NDArray[np.void]

# A small vote settles most probes. A plain majority suits a ground state that differs by word.
_BALLOTS = (GROUP // 4, True), (GROUP, True), (GROUP, False)
_SAMPLED = 8
_MAGIC_LIMIT = int(0.35 * _SAMPLED * 8 * len(stamp.MAGIC))
_PROOF_LIMIT = 3 / 8
_LEAST_VARIETY = 0.2
_PREFIX_BITS = 8 * len(stamp.PREFIX)
_SERIAL_SHIFT = np.uint64(64 - stamp.SERIAL_BITS)


def sight(data: Bytes, first: int, stop: int) -> Sightings:
    """Proven stamps near the probes at `first`, `first + SPACING`, ... before `stop`."""
    positions = _suspects(data, first, min(stop, len(data) - (_SAMPLED + 1) * stamp.SIZE))
    found = [np.empty(0, SIGHTING)]
    for voters, calibrated in _BALLOTS:
        if len(positions) and len(data) >= voters * stamp.SIZE:
            guesses, proven = _identify(data, positions, voters, calibrated)
            found.append(guesses[proven])
            positions = positions[~proven]
    return np.concatenate(found)


def _suspects(data: Bytes, first: int, stop: int) -> Positions:
    """Where something like the magic recurs every 32 bytes, with changing checksums between."""
    if stop <= first:
        return np.empty(0, np.intp)
    shape = len(range(first, stop, SPACING)), _SAMPLED * stamp.SIZE // 8
    samples = np.ndarray(shape, "<u8", data, first, (SPACING, 8))
    distances = _bits_in_each_byte(samples ^ _in_each_byte(stamp.MAGIC_BYTE))
    columns = np.einsum("psw->pw", distances.reshape(len(samples), _SAMPLED, -1), order="C")
    by_phase = columns.view(np.uint8).T.take(np.arange(stamp.SIZE + 4), 0, mode="wrap")
    # Each term is at most 64, so only the last two can overflow a byte.
    sums = (by_phase[:-4] + by_phase[1:-3] + by_phase[2:-2]).astype(np.uint16)
    sums += by_phase[3:-1] + by_phase[4:]
    close = np.flatnonzero(sums.min(0) <= _MAGIC_LIMIT)
    positions = first + close * SPACING + sums[:, close].argmin(0)
    # Arrays of structures recur too, but repeat themselves where a checksum would not.
    checksums = _column(data, positions, _SAMPLED, 2)
    variety = np.bitwise_count(checksums[:, 2:] ^ checksums[:, :-2]).mean(1) / 64
    return np.compress(variety >= _LEAST_VARIETY, positions)


def _identify(
    data: Bytes, positions: Positions, voters: int, calibrated: bool
) -> tuple[Sightings, NDArray[np.bool_]]:
    """`voters` is a power of two: that many aligned serials differ only in their lowest bits."""
    last = len(data) - voters * stamp.SIZE
    starts = _within(positions, last)
    labels, checksums = (_column(data, starts, voters, word) for word in (1, 2))
    starts = starts - stamp.SIZE * _count_into_group(labels, checksums)
    fits = (starts >= 0) & (starts <= last)
    starts = starts.clip(0, last)
    heads, labels = (_column(data, starts, voters, word) for word in (0, 1))
    head, label = _vote(heads, labels, calibrated)
    label ^= stamp.serials(label) % np.uint64(voters) << _SERIAL_SHIFT
    labels = label[:, None] ^ np.arange(voters, dtype=np.uint64) << _SERIAL_SHIFT
    # Each word by itself, since a guess that is wrong in two bits can get the first one right.
    for word, expected in enumerate(stamp.checksum(head[:, None], labels), 2):
        flipped = np.bitwise_count(expected ^ _column(data, starts, voters, word)).sum(1)
        fits &= flipped <= _PROOF_LIMIT * 64 * voters
    guesses = np.empty(len(starts), SIGHTING)
    guesses["key"], guesses["serial"] = stamp.series_keys(head, label), stamp.serials(label)
    guesses["position"] = starts
    return guesses, fits


def _within(positions: Positions, last: int) -> Positions:
    """Step back by whole stamps."""
    return np.minimum(positions, last - (last - positions) % stamp.SIZE).clip(0)


def _count_into_group(labels: Words, checksums: Words) -> Positions:
    """For each row of consecutive stamps, its first serial modulo the row's length.

    The bits are voted on from the lowest up, since each tells where the next one carries. A
    checksum's share of ones shows its stamp's ground state, and a bit that defies it weighs more.
    """
    voters = labels.shape[1]
    seen = stamp.serials(labels).astype(np.uint8).T.copy()
    raw = (labels >> _SERIAL_SHIFT).astype(np.uint8).T.copy()
    ones = np.bitwise_count(checksums).T.astype(np.int16, order="C")
    steps = np.arange(voters, dtype=np.uint8)[:, None]
    low = np.zeros(len(labels), np.uint8)
    for bit in range(voters.bit_length() - 1):
        weights = np.abs(64 * (raw >> bit & 1) - ones)
        against = (weights * ((seen ^ low + steps) >> bit & 1)).sum(0, np.int16)
        low |= (2 * against > weights.sum(0, np.int16)).view(np.uint8) << bit
    return low.astype(np.intp)


def _vote(heads: Words, labels: Words, calibrated: bool) -> tuple[Words, Words]:
    """The likeliest value of each bit in each row.

    Decay toward a ground state can outvote the truth. The prefix has as many ones as zeros, so
    its share of ones is the calibrated level that tells them apart.
    """
    bits = np.unpackbits(np.stack((heads.T, labels.T), axis=2).copy().view(np.uint8))
    ones = bits.reshape(heads.shape[1], len(heads), 128).sum(0, np.uint8)
    level = ones[:, :_PREFIX_BITS].sum(1, keepdims=True) // _PREFIX_BITS
    voted = np.packbits(
        ones > (level.astype(np.uint8) if calibrated else heads.shape[1] // 2), axis=1
    )
    voted[:, : len(stamp.PREFIX)] = list(stamp.PREFIX)
    head, label = voted.view("<u8").T
    return head, label


def _column(data: Bytes, starts: Positions, count: int, word: int) -> Words:
    """One word of each of `count` stamps from each start. No copy holds a whole stamp."""
    shape = len(data) - count * stamp.SIZE + 1, count
    return np.ndarray(shape, "<u8", data, 8 * word, (1, stamp.SIZE))[starts]


def _in_each_byte(value: int) -> np.uint64:
    return np.uint64(value * 0x0101010101010101)


def _bits_in_each_byte(words: Words) -> Words:
    """In place. Several times faster than NumPy's count over single bytes."""
    words -= words >> 1 & _in_each_byte(0x55)
    pairs = words >> 2 & _in_each_byte(0x33)
    words &= _in_each_byte(0x33)
    words += pairs
    words += words >> 4
    words &= _in_each_byte(0x0F)
    return words
