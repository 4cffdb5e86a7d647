"""SLUB: whether bytes lie in a live object, a freed one, or a hole that no object covers."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

import drgn

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import Mask, PageArray, Pages
from memaudit.kernel.walks import address_of, list_entries
from memaudit.owners.claims import Claim, Extent
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner
from memaudit.sorting import distinct

_LARGE = Owner(kind="slab", label="large kmalloc block", cache="kmalloc-large", allocated=True)
_SHEAF_LIMIT = 1 << 12
_LARGEST_SLAB = PAGE_SIZE << 10


class Slabs:
    def __init__(self, kernel: Kernel, array: PageArray) -> None:
        self._kernel = kernel
        self._array = array
        self._cache = lru_cache(None)(lambda address: _Cache(kernel, address))

    def select(self, pages: Pages) -> Mask:
        return pages.slab | pages.large_kmalloc

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(_LARGE, pages.pfn[pages.large_kmalloc])
        extents: dict[Owner, list[Extent]] = defaultdict(list)
        for head in distinct(pages.head[pages.slab]).tolist():
            with self._kernel.damage.tolerated("slab"):
                slab = self._kernel.at(self._slab_type, self._array.address(head))[0].read_()
                size = PAGE_SIZE << self._array.order(head)
                for owner, start, end in self._cache(int(slab.slab_cache)).parts(
                    slab, head * PAGE_SIZE, size
                ):
                    same = extents[owner]
                    same.append((same.pop()[0] if same and same[-1][1] == start else start, end))
        for owner, each in extents.items():
            yield Claim.of_extents(owner, each)

    @cached_property
    def _slab_type(self) -> str:
        return "page" if self._kernel.type("struct page").has_member("slab_cache") else "slab"


class _Cache:
    def __init__(self, kernel: Kernel, address: int) -> None:
        self._kernel = kernel
        self._cache = cache = kernel.at("kmem_cache", address)
        self._stride, self._size = int(cache.size), int(cache.object_size)
        self._padding, self._link = int(cache.red_left_pad), int(cache.offset)
        self._key = int(cache.random) if hasattr(cache, "random") else None
        if not 0 < self._size <= self._stride or cache.list.next.prev != cache.list.address_of_():
            raise UnreadableError("not a slab cache")
        name = kernel.memory.name(int(cache.name))

        def owner(what: str, allocated: bool | None, detail: str | None = None) -> Owner:
            label = f"{what} slab {name}"
            return Owner(kind="slab", label=label, cache=name, allocated=allocated, detail=detail)

        self._live = owner("objects in", True)
        self._freed = owner("freed objects in", False)
        self._hole = owner("holes in", False, "hole")
        self._unsure = owner("live or freed objects in", None)

    def parts(self, slab: drgn.Object, base: int, size: int) -> Iterator[tuple[Owner, int, int]]:
        count = int(slab.objects)
        if not 0 < count * self._stride <= size <= _LARGEST_SLAB:
            raise UnreadableError("not a slab")
        objects = range(base + self._padding, base + count * self._stride, self._stride)
        freed: set[int] = set()
        others = self._unsure
        with self._kernel.damage.tolerated("slab free list"):
            freed = self._freed_objects(slab, objects)
            others = self._live if self._in_sheaves is not None else others
        at = base
        for start in objects:
            if at < start:
                yield self._hole, at, start
            at = start + self._size
            yield self._freed if start in freed else others, start, at
        if at < base + size:
            yield self._hole, at, base + size

    def _freed_objects(self, slab: drgn.Object, objects: range) -> set[int]:
        freed = self._free_list(int(slab.freelist), objects)
        # What a CPU or a sheaf has taken for itself counts as in use.
        if len(freed) != len(objects) - int(slab.inuse):
            raise UnreadableError("a free list has the wrong length")
        for physical, first in self._cpu_lists:
            if physical in objects:
                freed |= self._free_list(first, objects)
        return freed | (self._in_sheaves or set()).intersection(objects)

    def _free_list(self, address: int, objects: range) -> set[int]:
        memory = self._kernel.memory
        freed = set()
        while address:
            physical = memory.physical(address)
            if physical not in objects or physical in freed:
                raise UnreadableError("a free list leaves its slab")
            freed.add(physical)
            link = address + self._link
            address = memory.word(link)
            if self._key is not None:
                address ^= self._key ^ int.from_bytes(link.to_bytes(8, "little"), "big")
        return freed

    @cached_property
    def _cpu_lists(self) -> list[tuple[int, int]]:
        """The first object on each CPU's own free list: its physical and virtual address."""
        if not hasattr(self._cache, "cpu_slab"):
            return []
        firsts = [int(each.freelist) for each in self._kernel.per_cpu(self._cache.cpu_slab)]
        return [(self._kernel.memory.physical(first), first) for first in firsts if first]

    @cached_property
    def _in_sheaves(self) -> set[int] | None:
        """Since Linux 6.18, freed objects wait in arrays. None if those cannot be read."""
        memory = self._kernel.memory
        with self._kernel.damage.tolerated("slab free list"):
            return {
                memory.physical(address)
                for sheaf in self._sheaves()
                for address in memory.words(
                    address_of(sheaf.objects), min(int(sheaf.size), _SHEAF_LIMIT)
                ).tolist()
            }
        return None

    def _sheaves(self) -> Iterator[drgn.Object]:
        kernel, cache = self._kernel, self._cache
        if not hasattr(cache, "cpu_sheaves") or not cache.cpu_sheaves:
            return
        for each in kernel.per_cpu(cache.cpu_sheaves):
            yield from filter(None, (each.main, each.spare, each.rcu_free))
        for number in kernel.nodes:
            is_inline = hasattr(cache, "per_node")
            node = cache.per_node[number].address_of_() if is_inline else cache.node[number]
            if node and node.barn:
                yield from list_entries(kernel, node.barn.sheaves_full, "slab_sheaf", "barn_list")
