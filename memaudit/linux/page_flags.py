"""/proc/kpageflags: a word of flags for each physical page (linux/kernel-page-flags.h)."""

from pathlib import Path

from memaudit.linux.pagemap import read_words
from memaudit.ranges import Range

TABLE = Path("/proc/kpageflags")

UPTODATE = 1 << 3
LRU = 1 << 5
SLAB = 1 << 7
BUDDY = 1 << 10
ANON = 1 << 12
SWAPBACKED = 1 << 14
COMPOUND_HEAD = 1 << 15
COMPOUND_TAIL = 1 << 16
UNEVICTABLE = 1 << 18
HWPOISON = 1 << 19
NOPAGE = 1 << 20
OFFLINE = 1 << 23
PGTABLE = 1 << 26
RESERVED = 1 << 32
MLOCKED = 1 << 33
MAPPEDTODISK = 1 << 34


def flags_of(pages: Range) -> bytes:
    with TABLE.open("rb", 0) as table:
        return read_words(table.fileno(), pages)
