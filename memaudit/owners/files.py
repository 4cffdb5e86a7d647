"""The page cache, and the shared memory that is built on it."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import drgn
from msgspec.structs import replace

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import Mask, PageArray, Pages
from memaudit.kernel.walks import address_of, xarray_load
from memaudit.linux.file_systems import FILE_SYSTEMS_IN_RAM
from memaudit.owners.claims import Claim
from memaudit.owners.graphics import BACKING_FILES, Graphics, graphics_owner
from memaudit.owners.mappings import FILE, MAPPING_BITS, Mapping, Mappings
from memaudit.owners.paths import Paths, device_number
from memaudit.owners.tasks import Process, Tasks
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner, OwnerKind
from memaudit.sorting import groups

_IN_MEMORY = {"tmpfs", "devtmpfs", "rootfs", "ramfs", "hugetlbfs", "secretmem"}
_IN_MEMORY_MAGICS = {*FILE_SYSTEMS_IN_RAM, 0x5345434D}
_SB_KERNMOUNT = 1 << 22


class _FileSystem(NamedTuple):
    type: str
    device: str
    is_internal: bool
    """Its files, such as memfds, never had a name in any folder."""


class FilePages:
    def __init__(
        self,
        kernel: Kernel,
        array: PageArray,
        tasks: Tasks,
        mappings: Mappings,
        paths: Paths,
        graphics: Graphics,
    ) -> None:
        self._kernel = kernel
        self._array = array
        self._tasks = tasks
        self._mappings = mappings
        self._paths = paths
        self._graphics = graphics
        self._file_system = lru_cache(None)(self._read_file_system)

    def select(self, pages: Pages) -> Mask:
        is_file: Mask = (pages.mapping != 0) & (pages.mapping & MAPPING_BITS == FILE)
        return pages.mappable & is_file

    def claims(self, pages: Pages) -> Iterator[Claim]:
        for mapping, rows in groups(pages.mapping):
            with self._kernel.damage.tolerated("file"):
                inode = self._inode(mapping)
                owner, holders = self._owner(mapping, inode), self._mappings.of(mapping)
                locate = partial(self._locate, holders, self._is_hugetlb(inode))
                is_file = owner.kind != "graphics"
                yield Claim.of_pages(owner, pages.pfn[rows], locate if is_file else None)

    def neighbour(self, page: Pages, step: int) -> int | None:
        """The physical address of the page that is `step` further on in the same file."""
        mapping = int(page.mapping[0])
        is_hugetlb = self._is_hugetlb(self._inode(mapping))
        index = int(self._mappings.indices(page, is_hugetlb)[0]) + step
        scale = self._mappings.index_scale(int(page.head[0]), is_hugetlb)
        cache = self._kernel.at("address_space", mapping).i_pages
        descriptor = xarray_load(self._kernel, cache, index >> scale) if index >= 0 else None
        if descriptor is None:
            return None
        head = self._array.pfn(descriptor)
        within = index - self._mappings.index_of(head, is_hugetlb)
        return (head + within) * PAGE_SIZE if 0 <= within < 1 << self._array.order(head) else None

    def _inode(self, mapping: int) -> drgn.Object:
        inode = self._kernel.at("address_space", mapping).host.read_()
        if int(inode.i_mapping) != mapping:
            raise UnreadableError("a page's mapping belongs to no file")
        return inode

    def _owner(self, mapping: int, inode: drgn.Object) -> Owner:
        system = self._file_system(int(inode.i_sb))
        kind: OwnerKind = "shm" if system.type in _IN_MEMORY else "file"
        files = self._open_files.get(mapping, [])
        users: set[Process] = set().union(
            *(self._tasks.by_open_file[file] for file in files),
            *(holder.processes for holder in self._mappings.of(mapping)),
        )
        path = None
        with self._kernel.damage.tolerated("file name"):
            path = self._path(inode, system, files)
        if system.type == "drm" or (system.is_internal and path in BACKING_FILES):
            return graphics_owner(users | self._graphics.users_by_mapping.get(mapping, set()))
        name = path or f"inode {int(inode.i_ino)} on {system.device}"
        is_deleted = not system.is_internal and not inode.i_nlink
        what = "shared memory" if kind == "shm" else "page cache of"
        return Owner(
            kind=kind,
            label=f"{what} {name}{' (deleted)' if is_deleted else ''}",
            pids=tuple(user.pid for user in sorted(users)),
            process=min(users).name if users else None,
            path=path,
            allocated=True,
            detail="deleted" if is_deleted else None,
        )

    def _path(self, inode: drgn.Object, system: _FileSystem, files: list[int]) -> str | None:
        if files:
            return self._paths.of_file(self._kernel.at("file", files[0]))
        if system.type == "bdev":
            major, minor = device_number(inode)
            return f"/dev/block/{major}:{minor}"
        return self._paths.of_inode(inode)

    def _locate(self, holders: list[Mapping], is_hugetlb: bool, owner: Owner, at: int) -> Owner:
        index = self._mappings.index_of(at // PAGE_SIZE, is_hugetlb)
        owner = replace(owner, offset=index * PAGE_SIZE + at % PAGE_SIZE)
        for holder in holders:
            page = holder.address(index)
            if page and self._mappings.physical(holder, page) == at & -PAGE_SIZE:
                # The address means something only together with the process that it is in.
                process = min(holder.processes)
                pids = (process.pid, *(pid for pid in owner.pids if pid != process.pid))
                address = page + at % PAGE_SIZE
                return replace(owner, virtual_address=address, process=process.name, pids=pids)
        return owner

    def _is_hugetlb(self, inode: drgn.Object) -> bool:
        return self._file_system(int(inode.i_sb)).type == "hugetlbfs"

    def _read_file_system(self, address: int) -> _FileSystem:
        block, name = self._kernel.at("super_block", address), self._kernel.memory.name
        if int(block.s_root.d_sb) != address:
            raise UnreadableError("a file belongs to no file system")
        type_name = name(int(block.s_type.name))
        if (type_name in _IN_MEMORY) != (int(block.s_magic) in _IN_MEMORY_MAGICS):
            raise UnreadableError("a file system's name and magic number disagree")
        return _FileSystem(
            type_name,
            name(address_of(block.s_id), 32),
            bool(block.s_flags & _SB_KERNMOUNT),
        )

    @cached_property
    def _open_files(self) -> dict[int, list[int]]:
        return self._tasks.files_by("f_mapping")
