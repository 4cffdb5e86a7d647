"""VMCOREINFO: the page of `KEY=value` lines in which a kernel describes its own layout."""

import numpy as np

from memaudit.ranges import PAGE_SIZE

_FIRST_KEY = b"OSRELEASE="


def find_note_pages(data: memoryview, address: int) -> list[int]:
    """The addresses of the pages in `data` that begin as VMCOREINFO does."""
    skip = -address % PAGE_SIZE
    count = (len(data) - skip - 8) // PAGE_SIZE + 1
    if count <= 0:
        return []
    first_words = np.ndarray(count, "<u8", data, skip, (PAGE_SIZE,))
    pages = np.flatnonzero(first_words == int.from_bytes(_FIRST_KEY[:8], "little"))
    return [address + skip + PAGE_SIZE * page for page in pages.tolist()]
