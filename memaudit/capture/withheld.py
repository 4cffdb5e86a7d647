"""Pages that the kernel cannot read: kcore passes them off as zeros, and LiME crashes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from memaudit.linux import page_flags as kpf
from memaudit.linux.access import open_memory_file
from memaudit.linux.boot_options import boot_switch, kernel_command_line
from memaudit.linux.pagemap import read_words
from memaudit.ranges import PAGE_SIZE, Gap, Range
from memaudit.units import MIB

FREED_UNMAPPED = "debug_pagealloc unmaps freed pages"
OFFLINE = "offline memory"
POISONED = "poisoned by a hardware error"
SECRET = "hidden from the kernel by memfd_secret"
FENCED = "freed objects that KFENCE has unmapped (boot with kfence.sample_interval=0)"
ONLY_IF_BLANK = (SECRET, FENCED)
"""The flags only suggest these reasons: a page that reads as anything but zeros is not hidden."""

_SECRET_FILE = "/secretmem (deleted)"
_BATCH = 16 * MIB
_REASONS = {
    kpf.HWPOISON: POISONED,
    kpf.NOPAGE: OFFLINE,
    kpf.OFFLINE: "given back to the hypervisor (ballooned)",
}


class WithheldPages:
    def __init__(self) -> None:
        self._flags = open_memory_file(str(kpf.TABLE), "CONFIG_PROC_PAGE_MONITOR")

    def among(self, pages: Range) -> Iterator[Gap]:
        """A gap for each page."""
        fencing = _kfence_is_sampling()
        for batch in pages.pieces(_BATCH):
            words = memoryview(read_words(self._flags, batch)).cast("Q")
            if not any(_suspicion(flags, fencing) for flags in set(words)):
                continue
            secrets_possible = _secret_memory_may_exist()
            for page, flags in zip(batch.pieces(PAGE_SIZE), words, strict=False):
                reason = _suspicion(flags, fencing)
                if reason and (reason != SECRET or secrets_possible):
                    yield Gap(page.start, page.end, reason)

    def close(self) -> None:
        os.close(self._flags)


def freed_pages_are_unmapped() -> bool:
    return bool(boot_switch(kernel_command_line(), "debug_pagealloc"))


def secret_memory_holder() -> int | None:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if _SECRET_FILE.encode() in (process / "maps").read_bytes():
                return int(process.name)
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if descriptor.readlink() == Path(_SECRET_FILE):
                        return int(process.name)
    return None


@cache
def _suspicion(flags: int, fencing: bool) -> str | None:
    for bit, reason in _REASONS.items():
        if flags & bit:
            return reason
    # KFENCE's objects have a slab page each. A pool that was made at boot is reserved too.
    is_lone_slab = flags & (kpf.SLAB | kpf.COMPOUND_HEAD | kpf.COMPOUND_TAIL) == kpf.SLAB
    if is_lone_slab and (fencing or flags & kpf.RESERVED):
        return FENCED
    # Secret memory has no flag of its own: it is a pinned page of a file that is on no disk.
    pinned = flags & (kpf.UNEVICTABLE | kpf.MLOCKED)
    return SECRET if pinned and not flags & (kpf.ANON | kpf.SWAPBACKED | kpf.MAPPEDTODISK) else None


def _kfence_is_sampling() -> bool:
    interval = Path("/sys/module/kfence/parameters/sample_interval")
    return interval.exists() and int(interval.read_text()) != 0


def _secret_memory_may_exist() -> bool:
    """The kernel withdraws hibernation for as long as any exists."""
    states = Path("/sys/power/state")
    return not states.exists() or "disk" not in states.read_text()
