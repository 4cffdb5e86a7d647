"""Share hits out among their owners: exact totals, a bounded list of findings, and a map."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memaudit.arrays import expand_runs
from memaudit.owners.holdings import Addresses, Holdings
from memaudit.ranges import Range, merge
from memaudit.result import (
    FINDINGS_LIMIT,
    UNKNOWN_OWNER,
    Density,
    Finding,
    MemoryMap,
    Owner,
    OwnerTotal,
)
from memaudit.scanner.tally import FIRST_SECRET, FORMS, Hits
from memaudit.sorting import first_places, numbered

_MAP_CELLS = 512
# Stamps in a display buffer lie a padding byte or a pixel apart.
_NEIGHBOUR_SLACK = 8


class _Row(NamedTuple):
    needle: int
    owner: Owner


def hit_ends(hits: Hits) -> Addresses:
    ends: Addresses = hits["address"] + hits["count"].astype(np.uint64) * hits["size"]
    return ends


def overlapping(hits: Hits, ranges: list[Range]) -> NDArray[np.bool_]:
    edges = np.array([(each.start, each.end) for each in merge(ranges)], np.uint64).reshape(-1, 2)
    ended_before = np.searchsorted(edges[:, 1], hits["address"], "right")
    return np.searchsorted(edges[:, 0], hit_ends(hits)) > ended_before


def split_hits(hits: Hits, edges: Addresses) -> tuple[Hits, NDArray[np.intp]]:
    """Cut runs of occurrences at sorted `edges`; each goes with its first byte.

    Also returns, for each piece, how many edges lie at or before it.
    """
    first = np.searchsorted(edges, hits["address"], "right")
    spans = np.searchsorted(edges, hit_ends(hits) - hits["size"], "right") - first + 1
    pieces = np.repeat(hits, spans)
    zones = expand_runs(first, spans)
    later = np.flatnonzero(zones != np.repeat(first, spans))
    skipped = np.zeros(len(pieces), np.uint64)
    sizes = pieces["size"][later]
    skipped[later] = (edges[zones[later] - 1] - pieces["address"][later] + sizes - 1) // sizes
    pieces["count"][later - 1] = skipped[later]
    pieces["count"] -= skipped.astype(np.uint32)
    pieces["address"] += skipped * pieces["size"]
    kept = pieces["count"] > 0
    return pieces[kept], zones[kept]


class Attribution:
    def __init__(self, needle_name: Callable[[int], str]) -> None:
        self._name = needle_name
        self._totals: Counter[_Row] = Counter()
        self.copies: Counter[int] = Counter()
        self.fragments: Counter[int] = Counter()
        self.findings: list[Finding] = []
        self.truncated = False

    def add(self, hits: Hits, holdings: Holdings) -> list[Finding]:
        """Returns the findings that this batch added to the list."""
        edges = np.column_stack((holdings.starts, holdings.ends)).ravel()
        pieces, zones = split_hits(hits, edges)
        zone_rows = np.full(len(edges) + 1, len(holdings.owners))
        zone_rows[1::2] = holdings.rows
        owners = [*holdings.owners, UNKNOWN_OWNER]

        # Secrets and rules have the higher numbers, and get first call on the list.
        order = np.lexsort((pieces["address"], pieces["form"], ~pieces["needle"]))
        pieces, zones = pieces[order], zones[order]
        firsts = _first_of_neighbours(pieces, zones)
        counts = np.add.reduceat(pieces["count"].astype(np.int64), firsts)
        ends = hit_ends(pieces)[np.append(firsts[1:], len(pieces)) - 1]
        pieces, rows = pieces[firsts], zone_rows[zones[firsts]]

        listed = np.arange(len(pieces)) < FINDINGS_LIMIT - len(self.findings)
        listed[self._count(pieces, counts, rows, owners)] = True
        self.truncated |= not listed.all()
        added = [
            Finding(
                needle=self._name(needle),
                address=address,
                count=count,
                size=end - address,
                form=FORMS[form],
                whole=whole,
                owner=UNKNOWN_OWNER if row == len(holdings.owners) else holdings.owner_at(address),
            )
            for (address, needle, _, _, form, whole), count, end, row in zip(
                *(each[listed].tolist() for each in (pieces, counts, ends, rows)), strict=True
            )
        ]
        self.findings += sorted(added, key=lambda finding: finding.address)
        return added

    def _count(
        self, pieces: Hits, counts: NDArray[np.int64], rows: NDArray[np.int64], owners: list[Owner]
    ) -> list[int]:
        """Add to the totals. Returns one piece for each needle and owner that is new."""
        needles, needle_indices = numbered(pieces["needle"])
        groups = (needle_indices * len(owners) + rows) * 2 + pieces["whole"]
        firsts = first_places(groups)
        sums = np.bincount(numbered(groups)[1], counts).astype(np.int64)
        new = []
        for index, count in zip(firsts.tolist(), sums.tolist(), strict=True):
            row = _Row(int(needles[needle_indices[index]]), owners[rows[index]])
            if row not in self._totals:
                new.append(index)
            self._totals[row] += count
            (self.copies if pieces["whole"][index] else self.fragments)[row.needle] += count
        return new

    def owner_totals(self) -> list[OwnerTotal]:
        """Largest first."""
        return [
            OwnerTotal(
                needle=self._name(needle),
                kind=owner.kind,
                label=owner.label,
                count=count,
                process=owner.process,
                allocated=owner.allocated,
            )
            for (needle, owner), count in self._totals.most_common()
        ]


def _first_of_neighbours(pieces: Hits, zones: NDArray[np.intp]) -> NDArray[np.intp]:
    distance = (pieces["address"][1:] - hit_ends(pieces)[:-1]).view(np.int64)
    slack = np.where(pieces["form"][1:] == FORMS.index("plain"), 0, _NEIGHBOUR_SLACK)
    joins = (np.abs(distance) <= slack) & (pieces["needle"][1:] < FIRST_SECRET)
    for column in (pieces["needle"], pieces["form"], zones):
        joins &= column[1:] == column[:-1]
    return np.flatnonzero(np.append(True, ~joins))


class DensityMap:
    def __init__(self, top: int) -> None:
        self._cell_size = 1 << max(12, ((top - 1) // _MAP_CELLS).bit_length())
        self._edges = np.arange(1, _MAP_CELLS + 1, dtype=np.uint64) * np.uint64(self._cell_size)
        self._counts = np.zeros(_MAP_CELLS + 1)

    def add(self, hits: Hits) -> None:
        pieces, cells = split_hits(hits, self._edges)
        self._counts += np.bincount(cells, pieces["count"], _MAP_CELLS + 1)

    def finish(self) -> MemoryMap:
        counts = enumerate(self._counts[:_MAP_CELLS].tolist())
        cells = [Density(cell * self._cell_size, int(count)) for cell, count in counts if count]
        return MemoryMap(self._cell_size, cells)
