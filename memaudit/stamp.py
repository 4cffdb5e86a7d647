"""The stamp format, as docs/stamps.md specifies it.

Stamps are handled as four separate columns of 64-bit words. No temporary array ever holds a
whole stamp, so making and checking them leaves no copy in this process.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

SIZE = 32
MAGIC_BYTE = 0x9A
# Five equal bytes fill one whole pixel at any phase and in either colour order.
MAGIC = bytes([MAGIC_BYTE] * 5)
FORMAT_BYTE = 0xE1
PREFIX = MAGIC + bytes([FORMAT_BYTE])
SERIAL_BITS = 40
CONTROL = "control"
"""The channel of the markers that scans plant to test themselves. They are never findings."""

# A channel's position here is its number in the stamp: append, and never reorder.
CHANNELS = (
    CONTROL, "ram", "stdout", "tcp", "udp", "unix", "pipe", "tty", "heap", "stack", "file",
    "tmpfs", "swap", "x11", "wayland", "drm", "pulse", "vm", "retention",
)  # fmt: skip

# A later release may have seeded a channel that this one does not know.
_CHANNEL_NAMES = CHANNELS + tuple(f"channel-{number}" for number in range(len(CHANNELS), 256))
_PREFIX_WORD = int.from_bytes(PREFIX, "little")
_PREFIX_BITS = 8 * len(PREFIX)
_RUN_TAIL_BITS = np.uint64(64 - SERIAL_BITS)
_RUN_TAIL = np.uint64((1 << 64 - SERIAL_BITS) - 1)
# Keeps small serials from being mostly zero bits, which would hide decay toward zero.
_SERIAL_MASK = np.uint64(0xA569C3965A)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_BATCH = 8192


class Series(NamedTuple):
    """The stamps of one run in one channel. `run` is eight hex digits."""

    run: str
    channel: str

    @property
    def key(self) -> int:
        """Bytes 6 to 10 of each of its stamps, as a little-endian number."""
        number = _CHANNEL_NAMES.index(self.channel)
        return int.from_bytes(bytes([number]) + bytes.fromhex(self.run), "little")

    @classmethod
    def from_key(cls, key: int) -> Self:
        return cls((key >> 8).to_bytes(4, "little").hex(), _CHANNEL_NAMES[key & 0xFF])


def words(series: Series, serials: Words) -> tuple[Words, Words, Words, Words]:
    """The four words of the stamps with these serial numbers."""
    head = np.full(serials.shape, _PREFIX_WORD | (series.key & 0xFFFF) << _PREFIX_BITS, np.uint64)
    label = (serials ^ _SERIAL_MASK) << _RUN_TAIL_BITS | np.uint64(series.key >> 16)
    return head, label, *checksum(head, label)


def fill(buffer: memoryview | bytearray, series: Series, first_serial: int = 0) -> int:
    """Write as many consecutive stamps as fit straight into `buffer`, and return how many."""
    for column, values in _columns(buffer, series, first_serial):
        column[:] = values
    return len(buffer) // SIZE


def is_filled(buffer: memoryview | bytearray, series: Series, first_serial: int = 0) -> bool:
    """Whether `buffer` holds what `fill` would write."""
    return all(np.array_equal(*pair) for pair in _columns(buffer, series, first_serial))


def _columns(
    buffer: memoryview | bytearray, series: Series, first_serial: int
) -> Iterator[tuple[Words, Words]]:
    rows = np.frombuffer(buffer, "<u8", len(buffer) // SIZE * 4).reshape(-1, 4)
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        serials = np.arange(len(batch), dtype=np.uint64) + np.uint64(first_serial + start)
        yield from zip(batch.T, words(series, serials), strict=True)


def are_valid(head: Words, label: Words, first: Words, second: Words) -> NDArray[np.bool_]:
    expected_first, expected_second = checksum(head, label)
    valid: NDArray[np.bool_] = head & np.uint64((1 << _PREFIX_BITS) - 1) == _PREFIX_WORD
    valid &= first == expected_first
    valid &= second == expected_second
    return valid


def are_consecutive(head: Words, label: Words) -> NDArray[np.bool_]:
    """For each stamp but the first, whether it is the next in the series of the one before."""
    unmasked = label ^ _SERIAL_MASK << _RUN_TAIL_BITS
    consecutive: NDArray[np.bool_] = unmasked[1:] - unmasked[:-1] == _RUN_TAIL + 1
    consecutive &= head[1:] == head[:-1]
    return consecutive


def series_keys(head: Words, label: Words) -> Words:
    keys = (label & _RUN_TAIL) << np.uint64(16)
    keys |= head >> _PREFIX_BITS
    return keys


def serials(label: Words) -> Words:
    return label >> _RUN_TAIL_BITS ^ _SERIAL_MASK


def checksum(head: Words, label: Words) -> tuple[Words, Words]:
    first = _mix(head * _GOLDEN_RATIO + label)
    return first, _mix(first + label)


def _mix(values: Words) -> Words:
    """SplitMix64's finaliser, in place."""
    values ^= values >> 30
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> 27
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> 31
    return values
