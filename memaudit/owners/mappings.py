"""Which processes map a page, by the kernel's own reverse maps.

Going from the page to its mappings costs nothing for the processes that hold no hit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import drgn
import numpy as np

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import Numbers, PageArray, Pages
from memaudit.kernel.walks import chain, tree_entries
from memaudit.owners.tasks import Process, Tasks
from memaudit.ranges import PAGE_SIZE
from memaudit.sorting import groups

# The low bits of `page.mapping` say what it points to.
MAPPING_BITS, FILE, ANONYMOUS, MERGED = 3, 0, 1, 3

_VM_HUGETLB = 0x400000


@dataclass(frozen=True, eq=False)
class Mapping:
    """A `vm_area_struct` of at least one process."""

    area: drgn.Object
    processes: frozenset[Process]
    root: int
    start: int
    end: int
    first_index: int
    is_hugetlb: bool

    def address(self, index: int) -> int | None:
        address = self.start + (index - self.first_index) * PAGE_SIZE
        return address if self.start <= address < self.end else None

    def rows(self, indices: Numbers) -> Numbers:
        """Those of some sorted indices that it covers."""
        last = self.first_index + (self.end - self.start) // PAGE_SIZE
        return np.arange(indices.searchsorted(self.first_index), indices.searchsorted(last))


def sort_by_holders(
    count: int, holding: Sequence[tuple[Mapping, Numbers]]
) -> Iterator[tuple[list[Mapping], Numbers]]:
    """From each mapping's rows, out of `count`, to the rows of each set of mappings."""
    if all(len(rows) in (0, count) for _, rows in holding):
        yield [mapping for mapping, rows in holding if len(rows)], np.arange(count)
        return
    sets = np.zeros(count, np.int64)
    # A set is an earlier set and one more mapping.
    made_from: dict[int, tuple[int, Mapping]] = {}
    for mapping, rows in holding:
        for earlier, members in groups(sets[rows]):
            made_from[len(made_from) + 1] = earlier, mapping
            sets[rows[members]] = len(made_from)
    for number, rows in groups(sets):
        holders = []
        while number:
            number, mapping = made_from[number]
            holders.append(mapping)
        yield holders[::-1], rows


class Mappings:
    def __init__(self, kernel: Kernel, array: PageArray, tasks: Tasks) -> None:
        self._kernel = kernel
        self._array = array
        self._tasks = tasks
        self._mapping = lru_cache(1 << 16)(self._read_mapping)
        self._root = lru_cache(None)(self._read_root)
        self.of = lru_cache(1 << 10)(self._find)

    def physical(self, mapping: Mapping, address: int) -> int | None:
        """Where a process's page tables lead."""
        try:
            return self._kernel.memory.paging.translate(mapping.root, address)
        except UnreadableError:
            return None

    def confirm(self, mapping: Mapping, indices: Numbers, pfns: Numbers) -> Numbers:
        """The rows whose page really is mapped at its index. `indices` are sorted."""
        rows = mapping.rows(indices)
        if not len(rows):
            return rows
        addresses = mapping.start + (indices[rows] - mapping.first_index) * PAGE_SIZE
        found = self._kernel.memory.paging.translate_pages(mapping.root, addresses)
        return rows[np.equal(found, pfns[rows] * PAGE_SIZE)]

    def places(self, page: Pages) -> list[tuple[Mapping, int]]:
        """The virtual addresses at which one page is mapped, lowest pid first."""
        mapping, pfn = int(page.mapping[0]), int(page.pfn[0])
        if mapping & MAPPING_BITS == MERGED:
            candidates = sorted(self._merged_places(mapping), key=lambda at: min(at[0].processes))
        else:
            candidates = [
                (each, address)
                for each in self.of(mapping)
                if (address := each.address(int(self.indices(page, each.is_hugetlb)[0])))
            ]
        return [place for place in candidates if self.physical(*place) == pfn * PAGE_SIZE]

    def indices(self, pages: Pages, is_hugetlb: bool) -> Numbers:
        """Each page's own place in its file or anonymous area, in pages."""
        scale = self.index_scale(int(pages.head[0]), is_hugetlb)
        return (pages.index << scale) + (pages.pfn - pages.head)

    def index_of(self, pfn: int, is_hugetlb: bool) -> int:
        head = self._array.head(pfn)
        index = int(self._array.one(head)["index"])
        return (index << self.index_scale(head, is_hugetlb)) + pfn - head

    def index_scale(self, head: int, is_hugetlb: bool) -> int:
        return self._array.order(head) if is_hugetlb and self._hugetlb_counts_huge_pages else 0

    def _merged_places(self, mapping: int) -> Iterator[tuple[Mapping, int]]:
        """KSM keeps a list of the places where each page is mapped."""
        kernel = self._kernel
        prefix = self._ksm_prefix
        node = kernel.at(f"{prefix}stable_node", mapping - MERGED)
        for link in chain(kernel, node.hlist.first):
            with kernel.damage.tolerated("mapping"):
                item = kernel.container(f"{prefix}rmap_item", "hlist", link)
                address = int(item.address) & -PAGE_SIZE
                for each in self.of(int(item.anon_vma) + ANONYMOUS):
                    if each.start <= address < each.end:
                        yield each, address

    def _find(self, mapping: int) -> list[Mapping]:
        """All that may map a page with this `page.mapping`, lowest pid first."""
        found = []
        for area in self._areas(mapping):
            with self._kernel.damage.tolerated("mapping"):
                found.append(self._mapping(int(area)))
        return sorted(filter(None, found), key=lambda each: (min(each.processes), each.start))

    def _areas(self, mapping: int) -> Iterator[drgn.Object]:
        kernel = self._kernel
        if mapping & MAPPING_BITS == FILE:
            root = kernel.at("address_space", mapping).i_mmap.rb_root
            return tree_entries(kernel, root, "vm_area_struct", "shared.rb")
        root = kernel.at("anon_vma", mapping - ANONYMOUS).rb_root.rb_root
        return (link.vma for link in tree_entries(kernel, root, "anon_vma_chain", "rb"))

    def _read_mapping(self, address: int) -> Mapping | None:
        area = self._kernel.at("vm_area_struct", address)[0].read_()
        memory = int(area.vm_mm)
        processes = self._tasks.by_address_space.get(memory)
        if not processes:
            return None
        start, end, first_index = int(area.vm_start), int(area.vm_end), int(area.vm_pgoff)
        if not (start < end < 1 << 57 and first_index < 1 << 52):
            raise UnreadableError("not a mapping")
        is_hugetlb = bool(area.vm_flags & _VM_HUGETLB)
        root = self._root(memory)
        return Mapping(area, frozenset(processes), root, start, end, first_index, is_hugetlb)

    def _read_root(self, memory: int) -> int:
        return self._kernel.memory.physical(int(self._kernel.at("mm_struct", memory).pgd))

    @cached_property
    def _hugetlb_counts_huge_pages(self) -> bool:
        """Until Linux 6.7, which removed the function that converted."""
        converters = ("hugetlb_basepage_index", "__basepage_index")
        return any(map(self._kernel.find_symbol, converters))

    @cached_property
    def _ksm_prefix(self) -> str:
        try:
            self._kernel.type("struct ksm_stable_node")
        except LookupError:
            return ""
        return "ksm_"
