"""Who holds a physical address, according to the kernel that was running."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Literal, Protocol

import numpy as np
from msgspec.structs import replace

from memaudit.arrays import expand_runs
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import CHUNK_PAGES, Mask, Numbers, PageArray, Pages
from memaudit.owners.buffers import Buffers
from memaudit.owners.claims import Claim, Layer
from memaudit.owners.files import FilePages
from memaudit.owners.free import FreePages, PooledHugePages
from memaudit.owners.graphics import Graphics
from memaudit.owners.holdings import Addresses
from memaudit.owners.mappings import Mappings
from memaudit.owners.paths import Paths
from memaudit.owners.process import ProcessMemory
from memaudit.owners.ranged import as_row
from memaudit.owners.reserved import KernelImage, PageTables, Reserved, Unmarked
from memaudit.owners.slab import Slabs
from memaudit.owners.tasks import Tasks
from memaudit.owners.vmalloc import Vmalloc
from memaudit.ranges import PAGE_SIZE
from memaudit.result import UNKNOWN_OWNER, Owner
from memaudit.sorting import numbered

_WINDOW_PAGES = 256 * CHUNK_PAGES


class _PageOwner(Protocol):
    """A kind of owner that can be told from a page's descriptor."""

    def select(self, pages: Pages) -> Mask: ...

    def claims(self, pages: Pages) -> Iterator[Claim]: ...


_Shares = list[tuple[_PageOwner, Pages]]


class PhysicalOwners:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._array = array = PageArray(kernel)
        tasks = Tasks(kernel)
        self._mappings = mappings = Mappings(kernel, array, tasks)
        graphics = Graphics(kernel, array, tasks)
        self._buffers = Buffers(kernel, array, tasks, graphics)
        paths = Paths(kernel)
        self._processes = ProcessMemory(kernel, mappings, paths)
        self._files = FilePages(kernel, array, tasks, mappings, paths, graphics)
        self._final: Sequence[_PageOwner] = (
            FreePages(kernel, array, tasks), self._processes, self._files, PageTables(),
            KernelImage(kernel), Reserved(kernel), PooledHugePages(kernel, array),
        )  # fmt: skip
        self._allocators: Sequence[_PageOwner] = (
            Slabs(kernel, array),
            Vmalloc(kernel, array),
            Unmarked(),
        )

    @property
    def notes(self) -> list[str]:
        if not self._kernel.damage.counts:
            return []
        what = ", ".join(sorted(self._kernel.damage.counts))
        return [
            f"some kernel structures were damaged or changing ({what}), "
            "so some owners may be unknown or lack details"
        ]

    def holdings(self, starts: Addresses, ends: Addresses) -> "_Holdings":
        wanted = _joined(starts.astype(np.int64), ends.astype(np.int64))
        final, allocated, buffers = self._survey(wanted)
        # A buffer says more than the allocator that it came from, but a pipe or a socket only
        # borrows a page of a file or a process.
        layer = buffers.touching(*wanted).over(allocated) if buffers else allocated
        return _Holdings(self._kernel, final.over(layer).touching(*wanted), allocated)

    def _survey(self, wanted: tuple[Numbers, Numbers]) -> tuple[Layer, Layer, Layer | None]:
        """Final owners, allocators, and the buffers if any page is left that could be one."""
        final: list[Claim] = []
        allocated: list[Claim] = []
        needs_buffers = False
        with ExitStack() as running:
            for pfns in _windows(*wanted):
                with self._kernel.damage.tolerated("page descriptor"):
                    shares, rest = self._share_out(self._array.describe(pfns), self._final)
                    if rest.described.any():
                        needs_buffers = True
                        self._buffers.start(running)
                    final += self._claims(shares)
                    allocated += self._claims(self._share_out(rest, self._allocators)[0])
            layers = Layer.of(final), Layer.of(allocated)
            return *layers, self._buffers.layer if needs_buffers else None

    def neighbours(self, page_address: int, step: Literal[-1, 1]) -> list[int]:
        found = []
        with self._kernel.damage.tolerated("mapping"):
            page = self._array.describe(np.array([page_address // PAGE_SIZE]))
            is_file = self._files.select(page)[0]
            if is_file:
                found.append(self._files.neighbour(page, step))
            if is_file or self._processes.select(page)[0]:
                for mapping, address in self._mappings.places(page):
                    found.append(self._mappings.physical(mapping, address + step * PAGE_SIZE))
        return [address for address in dict.fromkeys(found) if address is not None]

    def _share_out(self, pages: Pages, owners: Sequence[_PageOwner]) -> tuple[_Shares, Pages]:
        """Give each page to the first kind that selects it. Also returns the rest."""
        shares = []
        for owner in owners:
            with self._kernel.damage.tolerated("page descriptor"):
                if len(pages) and (chosen := owner.select(pages)).any():
                    shares.append((owner, pages[chosen]))
                    pages = pages[~chosen]
        return shares, pages

    def _claims(self, shares: _Shares) -> Iterator[Claim]:
        for owner, pages in shares:
            with self._kernel.damage.tolerated("page descriptor"):
                yield from owner.claims(pages)


class _Holdings:
    def __init__(self, kernel: Kernel, layer: Layer, allocations: Layer) -> None:
        self._kernel = kernel
        self._layer = layer
        self._allocations = allocations
        used, claim_numbers = numbered(layer.indices)
        owners = [layer.claims[index].owner for index in used.tolist()]
        rows: dict[Owner, int] = {}
        row_numbers = [rows.setdefault(as_row(owner), len(rows)) for owner in owners]
        # Laying one claim over another cuts stretches that belong together.
        is_first = np.ones(len(layer.starts), np.bool_)
        is_first[1:] = (layer.starts[1:] != layer.ends[:-1]) | (np.diff(layer.indices) != 0)
        self.starts = layer.starts[is_first].astype(np.uint64)
        self.ends = layer.ends[np.roll(is_first, -1)].astype(np.uint64)
        self.rows = np.array(row_numbers, np.int32)[claim_numbers[is_first]]
        self.owners = list(rows)

    def owner_at(self, address: int) -> Owner:
        claim = self._layer.claim_at(address)
        if claim is None:
            return UNKNOWN_OWNER
        if claim.locate:
            with self._kernel.damage.tolerated("page descriptor"):
                return claim.locate(claim.owner, address)
        allocation = self._allocations.claim_at(address)
        return replace(claim.owner, cache=allocation.owner.cache) if allocation else claim.owner


def _joined(starts: Numbers, ends: Numbers) -> tuple[Numbers, Numbers]:
    """Sorted ranges, without overlaps."""
    reach = np.maximum.accumulate(ends)
    is_first = np.ones(len(starts), np.bool_)
    is_first[1:] = starts[1:] > reach[:-1]
    return starts[is_first], reach[np.roll(is_first, -1)]


def _windows(starts: Numbers, ends: Numbers) -> Iterator[Numbers]:
    """The pages that the ranges touch, in batches whose descriptors take bounded memory."""
    starts, ends = _joined(starts // PAGE_SIZE, -(-ends // PAGE_SIZE))
    done = 0
    while (first := ends.searchsorted(done, "right")) < len(starts):
        low = max(done, int(starts[first])) // _WINDOW_PAGES * _WINDOW_PAGES
        done = low + _WINDOW_PAGES
        last = starts.searchsorted(done)
        firsts = np.maximum(starts[first:last], low)
        sizes = np.minimum(ends[first:last], done) - firsts
        yield expand_runs(firsts, sizes)
