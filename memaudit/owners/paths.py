"""The names of files, as /proc would give them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

import drgn

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.walks import chain, list_entries
from memaudit.text import decode_name

_DEPTH_LIMIT = 2048
_NAME_LIMIT = 255
_MINOR_BITS = 20


def device_number(inode: drgn.Object) -> tuple[int, int]:
    """Major and minor."""
    return divmod(int(inode.i_rdev), 1 << _MINOR_BITS)


class Paths:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._mounts = lru_cache(None)(self._find_mounts)
        self._entry = lru_cache(1 << 14)(self._read_entry)
        self._mount = lru_cache(None)(self._read_mount)

    def of_file(self, file: drgn.Object) -> str:
        path = file.f_path.read_()
        mount = int(path.mnt) - self._kernel.offset("mount", "mnt")
        return self._climb(mount, int(path.dentry))[0]

    def of_inode(self, inode: drgn.Object) -> str | None:
        """None once the kernel has forgotten its name. With several names, the latest."""
        alias = int(inode.i_dentry.first)
        if not alias:
            return None
        dentry = self._kernel.container("dentry", self._alias_member, alias)
        if dentry.d_inode != inode:
            raise UnreadableError("a name belongs to another file")
        first = None
        for mount in self._mounts(int(inode.i_sb)):
            path, is_under_root = self._climb(mount, int(dentry))
            if is_under_root:
                return path
            first = first or path
        return first or self._climb(0, int(dentry))[0]

    def _climb(self, mount: int, dentry: int) -> tuple[str, bool]:
        """The path, and whether it lies under the mount's root, as it may not in a bind mount."""
        names: list[bytes] = []
        for _ in range(_DEPTH_LIMIT):
            root, parent_mount, mount_point = self._mount(mount)
            if dentry == root and parent_mount != mount:
                mount, dentry = parent_mount, mount_point
                continue
            name, parent = self._entry(dentry)
            if dentry in (root, parent):
                # A memfd or a System V segment is its own parent, and has a name all the same.
                names += [] if dentry == root or name == b"/" else [name]
                return decode_name(b"/" + b"/".join(reversed(names))), dentry == root
            names.append(name)
            dentry = parent
        raise UnreadableError("a path has no end")

    def _read_entry(self, address: int) -> tuple[bytes, int]:
        dentry = self._kernel.at("dentry", address)
        name = dentry.d_name.read_()
        text = self._kernel.memory.read(int(name.name), min(int(name.len), _NAME_LIMIT))
        return text, int(dentry.d_parent)

    def _read_mount(self, address: int) -> tuple[int, int, int]:
        if not address:
            return 0, 0, 0
        mount = self._kernel.at("mount", address)
        return int(mount.mnt.mnt_root), int(mount.mnt_parent), int(mount.mnt_mountpoint)

    def _find_mounts(self, super_block: int) -> list[int]:
        """Those that the machine's own namespace sees come first, and then the oldest."""
        mounts = list(self._all_mounts(self._kernel.at("super_block", super_block)))
        return sorted(mounts, key=self._rank)

    def _all_mounts(self, super_block: drgn.Object) -> Iterator[int]:
        kernel = self._kernel
        if kernel.type("struct mount").has_member("mnt_next_for_sb"):
            return chain(kernel, super_block.s_mounts, kernel.offset("mount", "mnt_next_for_sb"))
        return map(int, list_entries(kernel, super_block.s_mounts, "mount", "mnt_instance"))

    def _rank(self, address: int) -> tuple[bool, int]:
        with suppress(UnreadableError):
            mount = self._kernel.at("mount", address)
            own = self._kernel.program["init_task"].nsproxy.mnt_ns
            return mount.mnt_ns != own, int(mount.mnt_id)
        return True, 1 << 32

    @cached_property
    def _alias_member(self) -> str:
        is_direct = self._kernel.type("struct dentry").has_member("d_alias")
        return "d_alias" if is_direct else "d_u.d_alias"
