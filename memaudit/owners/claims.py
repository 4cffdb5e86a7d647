"""What each kind of owner reports, and how the reports are laid over one another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from memaudit.kernel.pages import Mask, Numbers
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner
from memaudit.sorting import sort_order

Extent = tuple[int, int]
Locator = Callable[[Owner, int], Owner]

_TOO_FEW_TO_JOIN = 16


@dataclass(frozen=True)
class Claim:
    """Physical ranges with one owner."""

    owner: Owner
    starts: Numbers
    ends: Numbers
    locate: Locator | None = None
    """Adds what differs from one address to the next, such as the offset in a file."""

    @classmethod
    def of_pages(cls, owner: Owner, pfns: Numbers, locate: Locator | None = None) -> Self:
        """`pfns` are sorted."""
        if len(pfns) <= _TOO_FEW_TO_JOIN:
            starts = pfns * PAGE_SIZE
            return cls(owner, starts, starts + PAGE_SIZE, locate)
        breaks = np.flatnonzero(pfns[1:] - pfns[:-1] != 1)
        firsts, lasts = np.append(pfns[0], pfns[breaks + 1]), np.append(pfns[breaks], pfns[-1])
        return cls(owner, firsts * PAGE_SIZE, (lasts + 1) * PAGE_SIZE, locate)

    @classmethod
    def of_extents(cls, owner: Owner, extents: Sequence[Extent]) -> Self:
        starts, ends = np.array(extents, np.int64).reshape(-1, 2).T
        return cls(owner, starts, ends)


@dataclass(frozen=True)
class Layer:
    """Sorted stretches that do not overlap, each with its index in `claims`."""

    starts: Numbers
    ends: Numbers
    indices: Numbers
    claims: list[Claim]

    @classmethod
    def of(cls, claims: Iterable[Claim]) -> "Layer":
        """Where claims overlap, the one that starts first keeps the bytes."""
        kept = [claim for claim in claims if len(claim.starts)]
        nothing = np.zeros(0, np.int64)
        starts = np.concatenate([nothing, *(claim.starts for claim in kept)])
        ends = np.concatenate([nothing, *(claim.ends for claim in kept)])
        indices = np.repeat(np.arange(len(kept)), [len(claim.starts) for claim in kept] or 0)
        order = sort_order(starts)
        starts, ends, indices = starts[order], ends[order], indices[order]
        starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1])
        return cls(starts, ends, indices, kept).only(starts < ends)

    def only(self, chosen: Mask) -> "Layer":
        return Layer(self.starts[chosen], self.ends[chosen], self.indices[chosen], self.claims)

    def touching(self, starts: Numbers, ends: Numbers) -> "Layer":
        """The stretches that meet these ranges, which are sorted and do not overlap."""
        return self.only(ends.searchsorted(self.starts, "right") < starts.searchsorted(self.ends))

    def over(self, below: "Layer") -> "Layer":
        if not len(below.starts):
            return self
        edges = np.sort(np.concatenate([self.starts, self.ends, below.starts, below.ends]))
        upper, lower = self._indices_at(edges[:-1]), below._indices_at(edges[:-1])
        indices = np.where(upper < 0, lower + len(self.claims), upper)
        whole = Layer(edges[:-1], edges[1:], indices, self.claims + below.claims)
        return whole.only((edges[:-1] < edges[1:]) & ((upper >= 0) | (lower >= 0)))

    def claim_at(self, address: int) -> Claim | None:
        at = self.ends.searchsorted(address, "right")
        held = at < len(self.starts) and self.starts[at] <= address
        return self.claims[self.indices[at]] if held else None

    def _indices_at(self, addresses: Numbers) -> Numbers:
        """-1 where there is no stretch."""
        at = self.ends.searchsorted(addresses, "right")
        held = np.append(self.starts, np.iinfo(np.int64).max)[at] <= addresses
        return np.where(held, np.append(self.indices, -1)[at], -1)


def page_extent(address: int, size: int = PAGE_SIZE) -> Extent:
    return address, address + size
