"""Page tables, the kernel's own image, and memory that was set aside at boot or is not RAM."""

from collections.abc import Iterator
from functools import cached_property

import drgn
import numpy as np
from msgspec.structs import replace

from memaudit.kernel.kernel import Kernel
from memaudit.kernel.memory import IMAGE_LIMIT
from memaudit.kernel.pages import Mask, Pages
from memaudit.kernel.walks import chain
from memaudit.owners.claims import Claim
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.result import Owner

_PAGE_TABLE = Owner(kind="page-table", label="page tables", allocated=True)
_IMAGE = Owner(kind="kernel-image", label="the kernel's own code and data", allocated=True)
_RESERVED = Owner(kind="reserved", label="memory reserved at boot")
_UNMARKED = Owner(kind="unknown", label="pages in use, holder unknown", allocated=True)
_IORESOURCE_SYSRAM = 0x01000000


class PageTables:
    def select(self, pages: Pages) -> Mask:
        return pages.page_table

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(_PAGE_TABLE, pages.pfn)


class Unmarked:
    """Drivers take pages that record no holder. All that is certain is that they are in use."""

    def select(self, pages: Pages) -> Mask:
        return pages.described & np.greater(pages.references, 0)

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(_UNMARKED, pages.pfn)


class KernelImage:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._text = kernel.note["SYMBOL(_stext)"]
        self._start = kernel.memory.paging.image_to_physical(self._text)

    def select(self, pages: Pages) -> Mask:
        # Parts of the image are given back after boot, and are then no longer reserved.
        offsets = pages.pfn * PAGE_SIZE - self._start
        end = self._kernel.find_symbol("_end")
        size = end - self._text if end else IMAGE_LIMIT
        inside: Mask = pages.reserved & (offsets >= 0) & (offsets < size)
        if not end:
            inside[inside] = [self._is_mapped(offset) for offset in offsets[inside].tolist()]
        return inside

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(_IMAGE, pages.pfn, self._locate)

    def _is_mapped(self, offset: int) -> bool:
        paging = self._kernel.memory.paging
        return paging.translate(paging.kernel_root, self._text + offset) == self._start + offset

    def _locate(self, owner: Owner, address: int) -> Owner:
        virtual = self._text + address - self._start
        symbol = self._kernel.symbol_at(virtual)
        detail = f"{symbol.name}+{virtual - symbol.address:#x}" if symbol else None
        return replace(owner, virtual_address=virtual, detail=detail)


class Reserved:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def select(self, pages: Pages) -> Mask:
        if pages.described.all():
            return pages.reserved
        return pages.reserved | (~pages.described & self._is_not_ram(pages))

    def claims(self, pages: Pages) -> Iterator[Claim]:
        yield Claim.of_pages(_RESERVED, pages.pfn, self._locate)

    def _is_not_ram(self, pages: Pages) -> Mask:
        addresses = pages.pfn * PAGE_SIZE
        found = np.zeros(len(pages), np.bool_)
        for where, _, is_ram in self._resources:
            found[(addresses >= where.start) & (addresses < where.end)] = not is_ram
        return found

    def _locate(self, owner: Owner, address: int) -> Owner:
        names = [name for where, name, _ in self._resources if where.start <= address < where.end]
        return replace(owner, detail=names[-1] if names else None)

    @cached_property
    def _resources(self) -> list[tuple[Range, str, bool]]:
        """The top two levels of /proc/iomem, each entry before those inside it."""
        resources: list[tuple[Range, str, bool]] = []
        if not self._kernel.find_symbol("iomem_resource"):
            return resources
        for outer in self._children(self._kernel.program["iomem_resource"]):
            with self._kernel.damage.tolerated("memory resource"):
                for each in (outer, *self._children(outer)):
                    where = Range(int(each.start), int(each.end) + 1)
                    name = self._kernel.memory.name(int(each.name)) if each.name else ""
                    resources.append(
                        (where, name, bool((outer.flags | each.flags) & _IORESOURCE_SYSRAM))
                    )
        return resources

    def _children(self, resource: drgn.Object) -> Iterator[drgn.Object]:
        link = self._kernel.offset("resource", "sibling")
        return (self._kernel.at("resource", at) for at in chain(self._kernel, resource.child, link))
