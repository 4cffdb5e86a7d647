"""Freed pages: in buddy blocks, on per-CPU lists, or on their way there."""

from collections.abc import Iterator
from functools import cached_property

import drgn
import numpy as np

from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import Mask, Numbers, PageArray, Pages
from memaudit.kernel.walks import address_of, list_nodes
from memaudit.owners.claims import Claim
from memaudit.owners.mappings import ANONYMOUS, MAPPING_BITS
from memaudit.owners.tasks import Tasks
from memaudit.result import FREED_OWNER, Owner
from memaudit.sorting import among

_POOLED = Owner(kind="free", label="freed huge pages, kept in their pool", allocated=False)

_HUGE_SIZE_LIMIT = 16
_LISTS_PER_ORDER = 3
_LARGEST_SMALL_ORDER = 3
_HUGE_ORDER = 9


class FreePages:
    def __init__(self, kernel: Kernel, array: PageArray, tasks: Tasks) -> None:
        self._kernel = kernel
        self._array = array
        self._tasks = tasks

    def select(self, pages: Pages) -> Mask:
        # A new page waits in a batch to join an LRU list, and may outlive its process there.
        free: Mask = pages.buddy | (pages.abandoned & (pages.mapping & MAPPING_BITS == ANONYMOUS))
        # Nothing marks a page on a per-CPU list, and having no references is not enough.
        suspects = pages.described & ~free & (pages.references == 0) & ~pages.slab
        if suspects.any():
            free[suspects] = among(pages.pfn[suspects], self._on_cpu_lists)
        return free

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(FREED_OWNER, pages.pfn)

    @cached_property
    def _on_cpu_lists(self) -> Numbers:
        kernel = self._kernel
        link = kernel.offset("page", "lru")
        pfns: list[int] = []
        for number, head in self._cpu_lists():
            order = number // _LISTS_PER_ORDER
            size = 1 << (order if order <= _LARGEST_SMALL_ORDER else _HUGE_ORDER)
            with kernel.damage.tolerated("list"):
                for node in list_nodes(kernel, address_of(head)):
                    first = self._array.pfn(node - link)
                    pfns += range(first, first + size)
        return np.array(pfns, np.int64)

    def _cpu_lists(self) -> Iterator[tuple[int, drgn.Object]]:
        with self._kernel.damage.tolerated("memory zone"):
            for node in self._nodes():
                for zone in node.node_zones:
                    with self._kernel.damage.tolerated("memory zone"):
                        if zone.present_pages and zone.zone_pgdat == node:
                            yield from self._zone_lists(zone)

    def _nodes(self) -> list[drgn.Object]:
        kernel = self._kernel
        if kernel.find_symbol("node_data"):
            return [kernel.program["node_data"][node] for node in kernel.nodes]
        if only := kernel.find_symbol("contig_page_data"):
            return [kernel.at("pglist_data", only)]
        # With no symbol for them, each node is still the argument of its kswapd thread.
        is_old = not kernel.type("struct task_struct").has_member("worker_private")
        threads = (
            kernel.at("kthread", int(task.set_child_tid if is_old else task.worker_private))
            for process, task in self._tasks.threads
            if process.name.startswith("kswapd") and not task.mm
        )
        return [kernel.at("pglist_data", int(thread.data)) for thread in threads]

    def _zone_lists(self, zone: drgn.Object) -> Iterator[tuple[int, drgn.Object]]:
        if hasattr(zone, "per_cpu_pageset"):
            sets = self._kernel.per_cpu(zone.per_cpu_pageset)
        else:
            sets = [each.pcp for each in self._kernel.per_cpu(zone.pageset)]
        for each in sets:
            if each.count:
                yield from enumerate(each.lists)


class PooledHugePages:
    """hugetlb keeps freed pages to itself, and clears each only when it is next used."""

    def __init__(self, kernel: Kernel, array: PageArray) -> None:
        self._kernel = kernel
        self._array = array

    def select(self, pages: Pages) -> Mask:
        suspects: Mask = pages.described & (pages.references == 0) & ~pages.slab
        return (
            suspects & among(pages.head, np.array(self._heads, np.int64))
            if suspects.any()
            else suspects
        )

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(_POOLED, pages.pfn)

    @cached_property
    def _heads(self) -> list[int]:
        kernel = self._kernel
        if not kernel.find_symbol("hstates"):
            return []
        link = kernel.offset("page", "lru")
        return [
            self._array.pfn(entry - link)
            for size in range(min(int(kernel.program["hugetlb_max_hstate"]), _HUGE_SIZE_LIMIT))
            for node in kernel.nodes
            for entry in list_nodes(
                kernel, address_of(kernel.program["hstates"][size].hugepage_freelists[node])
            )
        ]
