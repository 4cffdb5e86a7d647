"""The `struct page` array, read and decoded in bulk."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.paging import WORD_MASK
from memaudit.ranges import PAGE_SIZE
from memaudit.sorting import distinct, numbered

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

CHUNK_PAGES = 1024
"""Descriptors are read this many at a time. No buddy block is larger or crosses the edge."""

_TOP_BYTE = 0xFF000000


@dataclass
class Pages:
    """Columns that describe some pages. A page in a compound one has the state of its head."""

    pfn: Numbers
    head: Numbers
    mapping: NDArray[np.uint64]
    index: Numbers
    """The head's."""
    references: NDArray[np.int32]
    described: Mask
    """False where the page has no descriptor, and so every other flag is false too."""
    buddy: Mask
    slab: Mask
    large_kmalloc: Mask
    page_table: Mask
    reserved: Mask
    mappable: Mask
    """It has no special type, so `mapping` and `index` mean what they say."""
    abandoned: Mask
    """A single page with one reference: not mapped, locked, in swap or on an LRU list."""

    def __len__(self) -> int:
        return len(self.pfn)

    def __getitem__(self, chosen: Mask | Numbers) -> "Pages":
        return Pages(*[column[chosen] for column in vars(self).values()])


class PageArray:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._layout = _layout(kernel)
        self._size = self._layout.itemsize
        self._base = _array_base(kernel, kernel.memory.physical(kernel.note["SYMBOL(_stext)"]))
        # Since 7.1 a tail may hold a mask to apply to its own address, and not its head's address.
        has_shared_tails = kernel.type("struct zone").has_member("vmemmap_tails")
        self._tails_hold_masks = has_shared_tails and self._size.bit_count() == 1
        names = ("locked", "lru", "head", "reserved", "swapcache", "slab")
        bits = {name: kernel.constant(f"PG_{name}") for name in names}
        self._flags = {name: 0 if bit is None else 1 << bit for name, bit in bits.items()}

    def address(self, pfn: int) -> int:
        return (self._base + pfn * self._size) & WORD_MASK

    def pfn(self, descriptor: int) -> int:
        pfn, rest = divmod((descriptor - self._base) & WORD_MASK, self._size)
        if rest or pfn >> 40:
            raise UnreadableError(f"{descriptor:#x} is not a page")
        return pfn

    def physical(self, descriptor: int) -> int:
        return self.pfn(descriptor) * PAGE_SIZE

    def pfns(self, descriptors: NDArray[np.uint64]) -> Numbers:
        return ((descriptors - np.uint64(self._base)) // np.uint64(self._size)).astype(np.int64)

    def one(self, pfn: int) -> Any:
        """The descriptor's own fields, whether or not it is a head."""
        return np.frombuffer(self._kernel.memory.read(self.address(pfn), self._size), self._layout)[
            0
        ]

    def head(self, pfn: int) -> int:
        pair = self._kernel.memory.read(self.address(pfn & ~1), 2 * self._size)
        descriptors = np.frombuffer(pair, self._layout)
        if not (descriptors["link"] & 1).any():
            return pfn
        return int(self._heads(np.array([pfn]), descriptors, np.array([pfn & 1]))[0])

    def order(self, head: int) -> int:
        if not int(self.one(head)["flags"]) & self._flags["head"]:
            return 0
        second = self._kernel.at("page", self.address(head + 1))
        if hasattr(second, "compound_order"):
            return int(second.compound_order) & 0x1F
        folio = self._kernel.at("folio", self.address(head))
        return int(folio._folio_order if hasattr(folio, "_folio_order") else folio._flags_1) & 0x1F

    def describe(self, pfns: Numbers) -> Pages:
        """`pfns` are sorted. It takes 64 KiB for each chunk that they touch."""
        descriptors, rows, described = self._gather(pfns)
        head = self._heads(pfns, descriptors, rows)
        near = head // CHUNK_PAGES == pfns // CHUNK_PAGES
        state = descriptors[np.where(near, rows - (pfns - head), rows)]
        for far in distinct(head[~near]).tolist()[:CHUNK_PAGES]:
            with suppress(UnreadableError):
                state[head == far] = self.one(far)
        types, flags = state["type"], state["flags"]
        # Where two fields contradict each other, one is damaged, and neither is believed.
        described &= (state["link"] & 1 == 0) & ((head == pfns) | self._has_flag(flags, "head"))
        slab = self._is_slab(state)
        untyped = (types.view(np.int32) >= -1) | self._has_type(types, "HUGETLB")
        reserved = self._has_flag(flags, "reserved") & ~slab & (state["mapping"] == 0)
        in_use = self._has_flag(flags, "locked", "lru", "head", "swapcache") | slab
        return Pages(
            pfn=pfns,
            head=head,
            mapping=state["mapping"].copy(),
            index=state["index"].copy(),
            references=state["references"].copy(),
            described=described,
            buddy=described & self._in_buddy_block(descriptors)[rows],
            slab=described & slab,
            large_kmalloc=described & (types & _TOP_BYTE == 0xF8000000),
            page_table=described & ~slab & self._is_page_table(types),
            reserved=described & reserved,
            mappable=described & ~slab & untyped & (state["references"] > 0),
            abandoned=~in_use & (types.view(np.int32) == -1) & (state["references"] == 1),
        )

    def _gather(self, pfns: Numbers) -> tuple[NDArray[np.void], Numbers, Mask]:
        """Whole chunks of descriptors, the row of each page in them, and whether it was there."""
        chunks, which = numbered(pfns // CHUNK_PAGES)
        raw = np.zeros((len(chunks), CHUNK_PAGES * self._size), np.uint8)
        present = np.zeros(len(chunks), np.bool_)
        for row, chunk in enumerate(chunks.tolist()):
            with suppress(UnreadableError):
                if _array_base(self._kernel, chunk * CHUNK_PAGES * PAGE_SIZE) != self._base:
                    continue
                data = self._kernel.memory.read(self.address(chunk * CHUNK_PAGES), raw.shape[1])
                raw[row], present[row] = np.frombuffer(data, np.uint8), True
        rows = which * CHUNK_PAGES + pfns % CHUNK_PAGES
        return raw.reshape(-1).view(self._layout), rows, present[which]

    def _heads(self, pfns: Numbers, descriptors: NDArray[np.void], rows: Numbers) -> Numbers:
        links = descriptors["link"][rows]
        if self._tails_hold_masks:
            own = np.uint64(self._base) + pfns.astype(np.uint64) * np.uint64(self._size)
            heads = self.pfns(own & links & ~np.uint64(1))
        else:
            # Where huge pages share descriptors, some tails look like heads. The next page knows.
            looks_like_head = self._has_flag(descriptors["flags"][rows], "head")
            links = np.where(looks_like_head, descriptors["link"][rows | 1], links)
            heads = self.pfns(links - np.uint64(1))
        is_tail = (links & 1 == 1) & (heads <= pfns) & (pfns - heads < 1 << 22)
        return np.where(is_tail, heads, pfns)

    def _in_buddy_block(self, descriptors: NDArray[np.void]) -> Mask:
        """Only the first page of a free block is marked, and `private` is its order."""
        firsts = np.flatnonzero(self._has_type(descriptors["type"], "BUDDY"))
        orders = descriptors["private"][firsts]
        sizes = 1 << np.minimum(orders, 11).astype(np.int64)
        sound = (sizes <= CHUNK_PAGES) & (firsts % sizes == 0)
        sound &= descriptors["references"][firsts] == 0
        reach = np.zeros(len(descriptors), np.int32)
        reach[firsts[sound]] = (firsts + sizes)[sound]
        covered = np.maximum.accumulate(reach) > np.arange(len(reach), dtype=np.int32)
        return np.asarray(covered & (descriptors["references"] == 0))

    def _has_flag(self, flags: NDArray[np.uint64], *names: str) -> Mask:
        return np.asarray(flags & np.uint64(sum(self._flags[name] for name in names)) != 0)

    def _has_type(self, types: NDArray[np.uint32], name: str) -> Mask:
        """A type was one bit cleared from all ones. Since 6.12 it is the top byte."""
        value = self._kernel.note.get(f"NUMBER(PAGE_{name}_MAPCOUNT_VALUE)") & 0xFFFFFFFF
        if not value:
            return np.zeros(len(types), np.bool_)
        return np.asarray((types if value & ~_TOP_BYTE else types & _TOP_BYTE) == value)

    def _is_slab(self, state: NDArray[np.void]) -> Mask:
        if "NUMBER(PAGE_SLAB_MAPCOUNT_VALUE)" in self._kernel.note:
            return self._has_type(state["type"], "SLAB")
        return self._has_flag(state["flags"], "slab")

    def _is_page_table(self, types: NDArray[np.uint32]) -> Mask:
        if not self._kernel.note["NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)"] & 0xFFFFFF:
            return np.asarray(types & _TOP_BYTE == 0xF2000000)
        # Until 5.11 a type for memory control groups came first, and could be set as well.
        if self._kernel.type("struct page").has_member("mem_cgroup"):
            return np.asarray(types | 0x200 == 0xFFFFFBFF)
        return np.asarray(types == ~(self._kernel.constant("PG_table") or 0x200) & 0xFFFFFFFF)


def _layout(kernel: Kernel) -> np.dtype[np.void]:
    page = kernel.type("struct page")
    columns = {
        "flags": ("<u8", "flags"),
        "link": ("<u8", "compound_info" if page.has_member("compound_info") else "compound_head"),
        "mapping": ("<u8", "mapping"),
        "index": ("<i8", "index" if page.has_member("index") else "__folio_index"),
        "private": ("<u8", "private"),
        "type": ("<u4", "page_type"),
        "references": ("<i4", "_refcount"),
    }
    if page.size != kernel.note["SIZE(page)"] or not 56 <= kernel.note["SIZE(page)"] <= 128:
        raise UnreadableError("its type information does not match VMCOREINFO")
    return np.dtype(
        {
            "names": list(columns),
            "formats": [format for format, _ in columns.values()],
            "offsets": [kernel.offset("page", member) for _, member in columns.values()],
            "itemsize": kernel.note["SIZE(page)"],
        }
    )


def _array_base(kernel: Kernel, physical: int) -> int:
    """Where the descriptor of page 0 would be. Each section of RAM records just that."""
    note, memory = kernel.note, kernel.memory
    section_size = note["SIZE(mem_section)"]
    section = physical >> note["NUMBER(SECTION_SIZE_BITS)"]
    root, index = divmod(section, PAGE_SIZE // section_size)
    if root >= note["LENGTH(mem_section)"]:
        raise UnreadableError(f"{physical:#x} is beyond all memory")
    entry = memory.word(note["SYMBOL(mem_section)"] + 8 * root) + index * section_size
    return memory.word(entry + note["OFFSET(mem_section.section_mem_map)"]) & -PAGE_SIZE
