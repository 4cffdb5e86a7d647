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
from memaudit.result import Owner

FREE = Owner(kind="free", label="freed pages, not yet reused", allocated=False)

_LISTS_PER_ORDER = 3
_LARGEST_SMALL_ORDER = 3
_HUGE_ORDER = 9


class FreePages:
    def __init__(self, kernel: Kernel, array: PageArray) -> None:
        self._kernel = kernel
        self._array = array

    def select(self, pages: Pages) -> Mask:
        # A new page waits in a batch to join an LRU list, and may outlive its process there.
        free: Mask = pages.buddy | (pages.abandoned & (pages.mapping & MAPPING_BITS == ANONYMOUS))
        # Nothing marks a page on a per-CPU list, and having no references is not enough.
        suspects = pages.described & ~free & (pages.references == 0) & ~pages.slab
        if suspects.any():
            free[suspects] = np.isin(pages.pfn[suspects], self._on_cpu_lists)
        return free

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(FREE, pages.pfn)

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
        kernel = self._kernel
        if kernel.find_symbol("node_data"):
            nodes = [kernel.program["node_data"][node] for node in range(kernel.node_count)]
        else:
            nodes = [kernel.program["contig_page_data"].address_of_()]
        for node in nodes:
            with kernel.damage.tolerated("memory zone"):
                for zone in node.node_zones if node else ():
                    if zone.present_pages:
                        yield from self._zone_lists(zone)

    def _zone_lists(self, zone: drgn.Object) -> Iterator[tuple[int, drgn.Object]]:
        if hasattr(zone, "per_cpu_pageset"):
            sets = self._kernel.per_cpu(zone.per_cpu_pageset)
        else:
            sets = [each.pcp for each in self._kernel.per_cpu(zone.pageset)]
        for each in sets:
            if each.count:
                yield from enumerate(each.lists)
