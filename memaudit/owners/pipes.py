"""Data in pipes and FIFOs, and the drained pages that a pipe keeps for its next write."""

from collections import defaultdict
from collections.abc import Iterator

import drgn

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import PageArray
from memaudit.kernel.walks import address_of
from memaudit.owners.claims import Claim, page_extent
from memaudit.owners.tasks import Process, Tasks, held_by

_RING_LIMIT = 1 << 19


def pipe_claims(kernel: Kernel, array: PageArray, tasks: Tasks) -> Iterator[Claim]:
    users: dict[tuple[int, int], set[Process]] = defaultdict(set)
    for file, processes in tasks.files_released_by("pipe_release"):
        with kernel.damage.tolerated("pipe"):
            users[int(file.private_data), int(file.f_inode.i_ino)] |= processes
    for (address, inode), processes in users.items():
        with kernel.damage.tolerated("pipe"):
            pipe = kernel.at("pipe_inode_info", address)
            spare = kernel.memory.words(address_of(pipe.tmp_page), drgn.sizeof(pipe.tmp_page) // 8)
            for what, allocated, pages in (
                ("pipe", True, _queued_pages(pipe)),
                ("pipe, already read", False, spare.tolist()),
            ):
                if extents := [page_extent(array.physical(page)) for page in pages if page]:
                    detail = f"pipe:[{inode}]"
                    owner = held_by(processes, "pipe", what, allocated=allocated, detail=detail)
                    yield Claim.of_extents(owner, extents)


def _queued_pages(pipe: drgn.Object) -> list[int]:
    size, tail = int(pipe.ring_size), int(pipe.tail)
    count = (int(pipe.head) - tail) % (1 << 8 * drgn.sizeof(pipe.head))
    if not count <= size <= _RING_LIMIT:
        raise UnreadableError("not a pipe")
    return [int(pipe.bufs[slot % size].page) for slot in range(tail, tail + count)]
