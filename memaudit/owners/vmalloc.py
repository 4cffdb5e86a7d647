"""vmalloc areas, named by the function that asked for each."""

from collections.abc import Iterator
from functools import cached_property

import drgn
import numpy as np
from numpy.typing import NDArray

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import Mask, Numbers, PageArray, Pages
from memaudit.kernel.walks import list_entries
from memaudit.owners.claims import Claim
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner
from memaudit.sorting import among, groups, sort_order

_NODE_LIMIT = 128


class Vmalloc:
    def __init__(self, kernel: Kernel, array: PageArray) -> None:
        self._kernel = kernel
        self._array = array

    def select(self, pages: Pages) -> Mask:
        return among(pages.pfn, self._table[0]) & (pages.references > 0)

    def claims(self, pages: Pages) -> Iterator[Claim]:
        pfns, callers = self._table
        for caller, rows in groups(callers[pfns.searchsorted(pages.pfn)]):
            symbol = self._kernel.symbol_at(caller)
            name = symbol.name if symbol else "a module"
            label = f"vmalloc area of {name}"
            detail = f"{name}+{caller - symbol.address:#x}" if symbol else None
            owner = Owner(kind="vmalloc", label=label, allocated=True, detail=detail)
            yield Claim.of_pages(owner, pages.pfn[rows])

    @cached_property
    def _table(self) -> tuple[Numbers, NDArray[np.uint64]]:
        """Every page, sorted, and its area's caller."""
        descriptors, callers = [np.zeros(0, np.uint64)], [0]
        for area in self._areas():
            with self._kernel.damage.tolerated("vmalloc area"):
                if area.vm and (details := area.vm[0].read_()).nr_pages:
                    count, start = int(details.nr_pages), int(area.va_start)
                    if int(details.addr) != start or count * PAGE_SIZE > int(area.va_end) - start:
                        raise UnreadableError("not a vmalloc area")
                    descriptors.append(self._kernel.memory.words(int(details.pages), count))
                    callers.append(int(details.caller))
        pfns = self._array.pfns(np.concatenate(descriptors))
        order = sort_order(pfns)
        sizes = [len(each) for each in descriptors]
        return pfns[order], np.repeat(np.array(callers, np.uint64), sizes)[order]

    def _areas(self) -> Iterator[drgn.Object]:
        kernel, program = self._kernel, self._kernel.program
        if kernel.find_symbol("vmap_nodes"):
            count = min(int(program["nr_vmap_nodes"]), _NODE_LIMIT)
            heads = [program["vmap_nodes"][node].busy.head for node in range(count)]
        else:
            heads = [program["vmap_area_list"]]
        for head in heads:
            yield from list_entries(kernel, head, "vmap_area", "list")
