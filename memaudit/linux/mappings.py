"""A process's mappings, as /proc/PID/smaps lists them."""

import os
import re

from memaudit.ranges import Range
from memaudit.text import decode_name

_HEADING = re.compile(rb"^(\w+)-(\w+) (\S{4}) (\w+) (\w+):(\w+) (\d+) *(.*)$", re.M)
_SOME_PAGES = re.compile(rb"^(?:Rss|Swap|Shared_Hugetlb|Private_Hugetlb): +[1-9]", re.M)
_SHARED_MEMORY = ("/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "[anon_shmem:")


class Mapping(Range, frozen=True):
    permissions: str
    """Such as `rw-p`."""
    offset: int
    device: int
    inode: int
    path: str
    """A file, a name such as `[heap]`, or nothing."""
    touched: bool
    """Some of its pages are in RAM or in swap."""

    @property
    def file_id(self) -> tuple[int, int]:
        return self.device, self.inode

    @property
    def is_shared_memory(self) -> bool:
        return self.permissions.endswith("s") and self.path.startswith(_SHARED_MEMORY)


def parse_smaps(smaps: bytes) -> list[Mapping]:
    headings = list(_HEADING.finditer(smaps))
    ends = [*(each.start() for each in headings[1:]), len(smaps)]
    return [
        Mapping(
            start=int(heading[1], 16),
            end=int(heading[2], 16),
            permissions=heading[3].decode(),
            offset=int(heading[4], 16),
            device=os.makedev(int(heading[5], 16), int(heading[6], 16)),
            inode=int(heading[7]),
            path=decode_name(heading[8]),
            touched=bool(_SOME_PAGES.search(smaps, heading.end(), end)),
        )
        for heading, end in zip(headings, ends, strict=False)
    ]
