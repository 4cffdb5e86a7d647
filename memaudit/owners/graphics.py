"""The buffers that programs hold on a DRM device, where those lie in system RAM."""

import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import drgn
import numpy as np

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.modules import load_module_types
from memaudit.kernel.pages import PageArray
from memaudit.kernel.walks import xarray_entries
from memaudit.owners.claims import Claim
from memaudit.owners.paths import device_number
from memaudit.owners.tasks import Process, Tasks, held_by
from memaudit.result import Owner

BACKING_FILES = ("/drm mm object", "/i915")
"""What drivers call the shared memory behind a buffer."""

_DRM_MAJOR = 226


def graphics_owner(processes: set[Process]) -> Owner:
    return held_by(processes, "graphics", "graphics buffer", allocated=True)


class Graphics:
    def __init__(self, kernel: Kernel, array: PageArray, tasks: Tasks) -> None:
        self._kernel = kernel
        self._array = array
        self._tasks = tasks

    @cached_property
    def users_by_mapping(self) -> dict[int, set[Process]]:
        """For buffers that are backed by shared memory, keyed by its `address_space`."""
        users = {}
        for buffer, processes in self._buffers:
            with self._kernel.damage.tolerated("graphics buffer"):
                if buffer.filp:
                    users[int(buffer.filp.f_mapping)] = processes
        return users

    def ttm_claims(self) -> Iterator[Claim]:
        """TTM takes pages straight from the allocator, and leaves no mark on them."""
        kernel = self._kernel
        if not self._buffers or not load_module_types(kernel, "ttm", "ttm_buffer_object"):
            return
        for buffer, processes in self._buffers:
            with kernel.damage.tolerated("graphics buffer"):
                whole = kernel.container("ttm_buffer_object", "base", int(buffer))
                if _is_ttm(whole) and whole.ttm:
                    pages = kernel.memory.words(int(whole.ttm.pages), int(whole.ttm.num_pages))
                    pfns = np.sort(self._array.pfns(pages[pages != 0]))
                    yield Claim.of_pages(graphics_owner(processes), pfns[pfns >> 40 == 0])

    @cached_property
    def _buffers(self) -> list[tuple[drgn.Object, set[Process]]]:
        kernel = self._kernel
        users: dict[int, set[Process]] = defaultdict(set)
        for file, processes in self._device_files():
            with kernel.damage.tolerated("graphics buffer"):
                if load_module_types(kernel, "drm", "drm_file"):
                    handles = kernel.at("drm_file", int(file.private_data)).object_idr
                    for buffer in xarray_entries(kernel, handles.idr_rt):
                        users[buffer] |= processes
        return [(kernel.at("drm_gem_object", each), users[each]) for each in users]

    def _device_files(self) -> Iterator[tuple[drgn.Object, set[Process]]]:
        # The function that closes such a file is in a module, so kallsyms has no name for it.
        for function in (None, "drm_release", "drm_release_noglobal"):
            for file, processes in self._tasks.files_released_by(function):
                with self._kernel.damage.tolerated("open file"):
                    inode = file.f_inode.read_()
                    if stat.S_ISCHR(int(inode.i_mode)) and device_number(inode)[0] == _DRM_MAJOR:
                        yield file, processes


def _is_ttm(whole: drgn.Object) -> bool:
    """Nothing says what a buffer is embedded in, but only TTM's own leads back to its device."""
    with suppress(UnreadableError):
        return int(whole.bdev.dev_mapping) == int(whole.base.dev.anon_inode.i_mapping)
    return False
