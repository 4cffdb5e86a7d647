"""Keep live owners true to the moment of reading.

Naming owners takes memory, and the kernel hands out the most recently freed pages first. So the
pages that held a hit may by then hold our own libraries, or anyone else's data.
"""

import os
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from memaudit.linux import page_flags as kpf
from memaudit.owners.holdings import Addresses, Holdings, OwnerFinder
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.result import FREED_OWNER, Owner
from memaudit.sorting import distinct, first_places

# A kind is a byte of these flags. UPTODATE stands for a file's page.
_KINDS = np.array(
    [kpf.BUDDY, kpf.SLAB, kpf.ANON, kpf.PGTABLE, kpf.UPTODATE, kpf.COMPOUND_HEAD,
     kpf.COMPOUND_TAIL, kpf.RESERVED],
    np.uint64,
)  # fmt: skip
_UNMARKED, _FREE = 0, 1
_CHANGED_OWNER = Owner(kind="unknown", label="pages that changed hands during the scan")


def _kinds(flags: bytes) -> NDArray[np.uint8]:
    bits = np.frombuffer(flags, np.uint64)[:, None] & _KINDS != 0
    return np.packbits(bits, axis=1, bitorder="little").ravel()


class PageStates:
    """What kind of page each was when it was read."""

    def __init__(self) -> None:
        self._seen: list[tuple[Range, NDArray[np.uint8]]] = []
        self._latest, self._latest_flags = Range(0, 0), b""
        self.any_hit_in_use = False
        """Otherwise each lay in a page that was free, or that had no mark at all."""

    @staticmethod
    def available() -> bool:
        return os.access(kpf.TABLE, os.R_OK)

    def glance(self, read: Range) -> None:
        """Before searching what was just read, since the search itself may take those pages."""
        pages, last = read.outer_pages(), self._latest
        known = self._part(pages) if last.start <= pages.start < last.end else b""
        fresh = Range(pages.start + len(known) // 8 * PAGE_SIZE, pages.end)
        self._latest, self._latest_flags = pages, known + kpf.flags_of(fresh)

    def _part(self, pages: Range) -> bytes:
        first, stop = (
            (edge - self._latest.start) // PAGE_SIZE for edge in (pages.start, pages.end)
        )
        return self._latest_flags[8 * first : 8 * stop]

    def record(self, starts: Addresses, ends: Addresses) -> None:
        """For hits in what was last glanced at."""
        start, end = max(int(starts.min()), self._latest.start), int(ends.max())
        pages = Range(start, min(end, self._latest.end)).outer_pages()
        kinds = _kinds(self._part(pages))
        self._seen.append((pages, kinds))
        in_use = (pages.start + np.flatnonzero(kinds > _FREE) * PAGE_SIZE).astype(np.uint64)
        touched = np.searchsorted(in_use + np.uint64(PAGE_SIZE), starts, "right")
        self.any_hit_in_use |= bool(np.any(touched < np.searchsorted(in_use, ends)))

    def corrections(self, wanted: Range) -> tuple[Addresses, NDArray[np.bool_]]:
        """Sorted pages whose present owner is not the one to name, and which of them were free."""
        addresses, were_free = [np.empty(0, np.uint64)], [np.empty(0, np.bool_)]
        for pages, before in self._seen:
            if pages.start < wanted.end and wanted.start < pages.end:
                now = _kinds(kpf.flags_of(pages))
                # A page on a CPU's own free list has no mark.
                taken_since = (before == _UNMARKED) & (now > _FREE)
                was_free = (before == _FREE) | taken_since
                chosen = np.flatnonzero(was_free | (before > _FREE) & (now != before))
                addresses.append((pages.start + chosen * PAGE_SIZE).astype(np.uint64))
                were_free.append(was_free[chosen])
        firsts = first_places(changed := np.concatenate(addresses))
        return changed[firsts], np.concatenate(were_free)[firsts]


class OwnersAsRead:
    def __init__(self, finder: OwnerFinder, states: PageStates) -> None:
        self._finder, self._states = finder, states

    @property
    def notes(self) -> list[str]:
        return self._finder.notes

    def neighbours(self, page_address: int, step: Literal[-1, 1]) -> list[int]:
        return self._finder.neighbours(page_address, step)

    def holdings(self, starts: Addresses, ends: Addresses) -> Holdings:
        now = self._finder.holdings(starts, ends)
        return _Corrected(now, *self._states.corrections(Range(int(starts[0]), int(ends.max()))))


class _Corrected:
    def __init__(self, now: Holdings, pages: Addresses, were_free: NDArray[np.bool_]) -> None:
        self._now = now
        self.owners = [*now.owners, _CHANGED_OWNER, FREED_OWNER]
        page_ends = pages + np.uint64(PAGE_SIZE)
        edges = distinct(np.concatenate((now.starts, now.ends, pages, page_ends)))
        stretches = _containing(now.starts, now.ends, edges)
        corrected = _containing(pages, page_ends, edges)
        rows = np.append(now.rows, -1)[stretches]
        rows[corrected >= 0] = len(now.owners) + were_free[corrected[corrected >= 0]]
        stretches[corrected >= 0] = -1
        # Neighbouring pages with one correction are one stretch.
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) | np.diff(stretches, prepend=-2))
        held = rows[firsts[:-1]] >= 0
        self.starts: Addresses = edges[firsts[:-1]][held]
        self.ends: Addresses = edges[firsts[1:]][held]
        self.rows: NDArray[np.int32] = rows[firsts[:-1]][held].astype(np.int32)

    def owner_at(self, address: int) -> Owner:
        row = int(self.rows[np.searchsorted(self.starts, np.uint64(address), "right") - 1])
        return self._now.owner_at(address) if row < len(self._now.owners) else self.owners[row]


def _containing(starts: Addresses, ends: Addresses, points: Addresses) -> NDArray[np.intp]:
    """For each point the index of the range that it lies in, or -1."""
    started = np.searchsorted(starts, points, "right") - 1
    return np.where(np.searchsorted(ends, points, "right") == started, started, -1)
