"""The private memory of processes. A page is theirs only if their page tables lead to it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import Mask, Numbers, Pages
from memaudit.owners.claims import Claim
from memaudit.owners.mappings import (
    ANONYMOUS,
    MAPPING_BITS,
    MERGED,
    Mapping,
    Mappings,
    sort_by_holders,
)
from memaudit.owners.paths import Paths
from memaudit.owners.tasks import held_by
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner
from memaudit.sorting import groups, sort_order

_UNMAPPED = Owner(kind="unknown", label="process memory that no known process maps")


class ProcessMemory:
    def __init__(self, kernel: Kernel, mappings: Mappings, paths: Paths) -> None:
        self._kernel = kernel
        self._mappings = mappings
        self._paths = paths

    def select(self, pages: Pages) -> Mask:
        return pages.mappable & (pages.mapping & ANONYMOUS).astype(np.bool_)

    def claims(self, pages: Pages) -> Iterator[Claim]:
        for mapping, rows in groups(pages.mapping):
            with self._kernel.damage.tolerated("mapping"):
                if mapping & MAPPING_BITS == MERGED:
                    yield from self._merged_claims(pages[rows])
                else:
                    yield from self._anonymous_claims(mapping, pages[rows])

    def _merged_claims(self, page: Pages) -> Iterator[Claim]:
        if places := self._mappings.places(page):
            owner = self._owner([holder for holder, _ in places], "merged by KSM")
            address = places[0][1]
            yield Claim.of_pages(owner, page.pfn, lambda _, at: _placed(owner, address, at))

    def _anonymous_claims(self, mapping: int, pages: Pages) -> Iterator[Claim]:
        candidates = self._mappings.of(mapping)
        indices = self._mappings.indices(pages, any(each.is_hugetlb for each in candidates))
        order = sort_order(indices)
        indices, pfns = indices[order], pages.pfn[order]
        holding = [(each, self._mappings.confirm(each, indices, pfns)) for each in candidates]
        for holders, rows in sort_by_holders(len(pfns), holding):
            rows = rows[sort_order(pfns[rows])]
            if holders:
                locate = partial(_locate, holders[0], pfns[rows], indices[rows])
                yield Claim.of_pages(self._owner(holders), pfns[rows], locate)
            else:
                yield Claim.of_pages(_UNMAPPED, pfns[rows])

    def _owner(self, holders: Sequence[Mapping], detail: str | None = None) -> Owner:
        what, path = "memory", None
        with self._kernel.damage.tolerated("mapping"):
            what, path = self._describe(holders[0])
        processes = [process for holder in holders for process in holder.processes]
        return held_by(processes, "process", what, path=path, allocated=True, detail=detail)

    def _describe(self, mapping: Mapping) -> tuple[str, str | None]:
        if mapping.area.vm_file:
            path = self._paths.of_file(mapping.area.vm_file)
            return "huge pages" if mapping.is_hugetlb else f"private copy of {path}", path
        memory = mapping.area.vm_mm
        if mapping.start < memory.brk and mapping.end > memory.start_brk:
            return "heap", "[heap]"
        if mapping.start <= memory.start_stack <= mapping.end:
            return "stack", "[stack]"
        return "anonymous memory", None


def _locate(mapping: Mapping, pfns: Numbers, indices: Numbers, owner: Owner, address: int) -> Owner:
    index = int(indices[pfns.searchsorted(address // PAGE_SIZE)])
    if mapping.area.vm_file:
        owner = replace(owner, offset=index * PAGE_SIZE + address % PAGE_SIZE)
    page = mapping.address(index)
    return owner if page is None else _placed(owner, page, address)


def _placed(owner: Owner, virtual_page: int, address: int) -> Owner:
    return replace(owner, virtual_address=virtual_page + address % PAGE_SIZE)
