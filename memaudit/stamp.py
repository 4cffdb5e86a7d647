"""The stamp format, as docs/stamps.md specifies it.

Stamps are handled as four separate columns of 64-bit words. No temporary array ever holds a
whole stamp, so making and checking them leaves no copy in this process.
"""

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

# A channel's position here is its number in the stamp: append, and never reorder.
CHANNELS = (
    "control", "ram", "stdout", "tcp", "udp", "unix", "pipe", "tty", "heap", "stack", "file",
    "tmpfs", "swap", "x11", "wayland", "drm", "pulse", "vm", "retention",
)  # fmt: skip

_PREFIX_WORD = int.from_bytes(PREFIX, "little")
_PREFIX_BITS = 8 * len(PREFIX)
_RUN_TAIL_BITS = 64 - SERIAL_BITS
# Keeps small serials from being mostly zero bits, which would hide decay toward zero.
_SERIAL_MASK = 0xA569C3965A
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_BATCH = 8192


class Series(NamedTuple):
    """The stamps of one run in one channel. `run` is eight hex digits."""

    run: str
    channel: str

    @property
    def key(self) -> int:
        """Bytes 6 to 10 of each of its stamps, as a little-endian number."""
        return CHANNELS.index(self.channel) | int.from_bytes(bytes.fromhex(self.run), "little") << 8

    @classmethod
    def from_key(cls, key: int) -> Self:
        number = key & 0xFF
        channel = CHANNELS[number] if number < len(CHANNELS) else f"channel-{number}"
        return cls((key >> 8).to_bytes(4, "little").hex(), channel)


def words(series: Series, serials: Words) -> tuple[Words, Words, Words, Words]:
    """The four words of the stamps with these serial numbers."""
    head = np.full(serials.shape, _PREFIX_WORD | (series.key & 0xFFFF) << _PREFIX_BITS, np.uint64)
    label = (serials ^ _SERIAL_MASK) << _RUN_TAIL_BITS | series.key >> 16
    return head, label, *_checksum(head, label)


def fill(buffer: memoryview | bytearray, series: Series, first_serial: int = 0) -> int:
    """Write as many consecutive stamps as fit straight into `buffer`, and return how many."""
    count = len(buffer) // SIZE
    rows = np.frombuffer(buffer, "<u8", count * 4).reshape(count, 4)
    for start in range(0, count, _BATCH):
        batch = rows[start : start + _BATCH]
        serials = np.arange(len(batch), dtype=np.uint64) + (first_serial + start)
        for column, values in enumerate(words(series, serials)):
            batch[:, column] = values
    return count


def has_prefix(head: Words) -> NDArray[np.bool_]:
    return np.equal(head & (1 << _PREFIX_BITS) - 1, _PREFIX_WORD)


def are_valid(head: Words, label: Words, first: Words, second: Words) -> NDArray[np.bool_]:
    expected_first, expected_second = _checksum(head, label)
    return has_prefix(head) & np.equal(first, expected_first) & np.equal(second, expected_second)


def series_keys(head: Words, label: Words) -> Words:
    return head >> _PREFIX_BITS | (label & (1 << _RUN_TAIL_BITS) - 1) << 16


def serials(label: Words) -> Words:
    return label >> _RUN_TAIL_BITS ^ _SERIAL_MASK


def _checksum(head: Words, label: Words) -> tuple[Words, Words]:
    first = _mix(head * np.uint64(_GOLDEN_RATIO) + label)
    return first, _mix(first + label)


def _mix(values: Words) -> Words:
    """SplitMix64's finaliser, in place."""
    values ^= values >> 30
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> 27
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> 31
    return values
