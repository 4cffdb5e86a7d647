"""What a pass has found so far. Tallies of separate windows add up."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap64

from memaudit.arrays import Positions, expand_runs
from memaudit.ranges import Gap
from memaudit.stamp import Words

# `count` occurrences of `size` bytes each, one after another from `address`.
HIT = np.dtype(
    {
        "names": ["address", "needle", "count", "size", "form", "whole"],
        "formats": ["<u8", "<u8", "<u4", "<u4", "u1", "?"],
    }
)
TRACER = np.dtype([("rank", "<u8"), ("serial", "<u8"), ("address", "<u8")])
TRACERS_PER_NEEDLE = 256

Hits = NDArray[np.void]

# A needle's number is a stamp series' key, or one of these plus an index.
FIRST_SECRET = 1 << 48
FIRST_RULE = 2 << 48

FORMS = (
    "plain", "pixels", "pixels-swapped", "packed-pixels-swapped", "decayed", "utf-8", "utf-16le",
    "utf-16be", "utf-32le", "utf-32be", "hex", "url", "base64", "json", "bytes", "rule",
)  # fmt: skip


def make_hits(
    base: int,
    positions: NDArray[np.intp],
    needle: object,
    size: object,
    form: object,
    **rest: object,
) -> Hits:
    """Single, whole occurrences unless `count` or `whole` say otherwise."""
    hits = np.empty(len(positions), HIT)
    addresses = positions.astype(np.uint64) + np.uint64(base % (1 << 64))
    fields = {"address": addresses, "needle": needle, "size": size, "form": form}
    for name, value in ({"count": 1, "whole": True} | fields | rest).items():
        hits[name] = value
    return hits


def add_runs(seen: BitMap64, firsts: Words, counts: Positions) -> None:
    if len(firsts) * 8 > counts.sum():
        seen.update(array("Q", expand_runs(firsts.view(np.intp), counts).tobytes()))
        return
    for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
        seen.add_range(first, first + count)


class EdgePiece(NamedTuple):
    """The start of a secret at the end of a page, or its end at the start of one."""

    address: int
    pattern: int
    offset: int
    """Where in the pattern the piece starts."""
    size: int


@dataclass
class Tally:
    scanned_bytes: int = 0
    gaps: list[Gap] = field(default_factory=list)
    hits: list[Hits] = field(default_factory=list)
    serials: defaultdict[int, BitMap64] = field(default_factory=lambda: defaultdict(BitMap64))
    recovered: defaultdict[int, BitMap64] = field(default_factory=lambda: defaultdict(BitMap64))
    """Serials that were recognised whether or not bits had flipped."""
    bits_compared: Counter[int] = field(default_factory=Counter)
    bits_flipped: Counter[int] = field(default_factory=Counter)
    tracers: dict[int, NDArray[np.void]] = field(default_factory=dict)
    note_pages: list[int] = field(default_factory=list)
    edge_pieces: list[EdgePiece] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.scanned_bytes += other.scanned_bytes
        self.gaps += other.gaps
        self.hits += other.hits
        self.note_pages += other.note_pages
        self.edge_pieces += other.edge_pieces
        for needle, serials in other.serials.items():
            self.serials[needle] |= serials
        for needle, serials in other.recovered.items():
            self.recovered[needle] |= serials
        self.bits_compared.update(other.bits_compared)
        self.bits_flipped.update(other.bits_flipped)
        for needle, tracers in other.tracers.items():
            self.add_tracers(needle, tracers)

    def add_tracers(self, needle: int, tracers: NDArray[np.void]) -> None:
        """Keep the lowest ranks, so that each scan picks the same stamps while they survive."""
        kept = self.tracers.get(needle, tracers[:0])
        if len(kept) == TRACERS_PER_NEEDLE:
            tracers = tracers[tracers["rank"] <= kept["rank"][-1]]
        pool = np.concatenate([kept, tracers])
        order = np.lexsort((pool["address"], pool["rank"]))
        self.tracers[needle] = pool[order[:TRACERS_PER_NEEDLE]]
