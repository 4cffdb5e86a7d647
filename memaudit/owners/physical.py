"""Who holds a physical address, according to the kernel that was running."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Literal, Protocol

import numpy as np
from msgspec.structs import replace

from memaudit.arrays import expand_runs
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import CHUNK_PAGES, Mask, Numbers, PageArray, Pages
from memaudit.owners.claims import Claim, Layer
from memaudit.owners.files import FilePages
from memaudit.owners.free import FreePages, PooledHugePages
from memaudit.owners.graphics import Graphics
from memaudit.owners.holdings import Addresses
from memaudit.owners.mappings import Mappings
from memaudit.owners.paths import Paths
from memaudit.owners.pipes import pipe_claims
from memaudit.owners.process import ProcessMemory
from memaudit.owners.ranged import as_row
from memaudit.owners.reserved import KernelImage, PageTables, Reserved, Unmarked
from memaudit.owners.slab import Slabs
from memaudit.owners.sockets import Sockets
from memaudit.owners.stacks import stack_claims
from memaudit.owners.tasks import Tasks
from memaudit.owners.terminals import terminal_claims
from memaudit.owners.vmalloc import Vmalloc
from memaudit.ranges import PAGE_SIZE
from memaudit.result import UNKNOWN_OWNER, Owner
from memaudit.sorting import numbered

_WINDOW_PAGES = 256 * CHUNK_PAGES


class _PageOwner(Protocol):
    """A kind of owner that can be told from a page's descriptor."""

    def select(self, pages: Pages) -> Mask: ...

    def claims(self, pages: Pages) -> Iterator[Claim]: ...


class PhysicalOwners:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._array = array = PageArray(kernel)
        self._tasks = tasks = Tasks(kernel)
        self._mappings = mappings = Mappings(kernel, array, tasks)
        self._graphics = Graphics(kernel, array, tasks)
        paths = Paths(kernel)
        self._processes = ProcessMemory(kernel, mappings, paths)
        self._files = FilePages(kernel, array, tasks, mappings, paths, self._graphics)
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
        final: list[Claim] = []
        allocated: list[Claim] = []
        needs_buffers = False
        for pfns in _windows(*wanted):
            with self._kernel.damage.tolerated("page descriptor"):
                pages = self._offer(self._array.describe(pfns), self._final, final)
                needs_buffers |= bool(pages.described.any())
                self._offer(pages, self._allocators, allocated)
        # A buffer says more than the allocator that it came from, but a pipe or a socket only
        # borrows a page of a file or a process.
        allocations = Layer.of(allocated)
        layer = self._buffers.touching(*wanted).over(allocations) if needs_buffers else allocations
        return _Holdings(self._kernel, Layer.of(final).over(layer).touching(*wanted), allocations)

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

    def _offer(self, pages: Pages, owners: Sequence[_PageOwner], claims: list[Claim]) -> Pages:
        """Give each page to the first kind that selects it, and return the rest."""
        for owner in owners:
            with self._kernel.damage.tolerated("page descriptor"):
                if len(pages) and (chosen := owner.select(pages)).any():
                    own, pages = pages[chosen], pages[~chosen]
                    claims.extend(owner.claims(own))
        return pages

    @cached_property
    def _buffers(self) -> Layer:
        """What no descriptor points to, and so must be found from the processes that use it."""
        kernel, array, tasks = self._kernel, self._array, self._tasks
        sockets = Sockets(kernel, array, tasks)
        in_use = self._collect(
            partial(pipe_claims, kernel, array, tasks),
            partial(terminal_claims, kernel, tasks),
            partial(stack_claims, kernel, tasks),
            sockets.queued,
            self._graphics.ttm_claims,
        )
        return in_use.over(self._collect(sockets.already_sent))

    def _collect(self, *finders: Callable[[], Iterable[Claim]]) -> Layer:
        claims: list[Claim] = []
        for find in finders:
            with self._kernel.damage.tolerated("buffer"):
                claims.extend(find())
        return Layer.of(claims)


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
