"""Write a trial's stamps into the memory modules, past the caches, and read them back."""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from memaudit.audits.retention import pages
from memaudit.audits.retention.pages import Frames
from memaudit.buffer import LockedBuffer
from memaudit.errors import MemauditError
from memaudit.linux.c import address_of, lock
from memaudit.linux.memory import anonymous_memory, meminfo
from memaudit.linux.pagemap import FRAME_MASK, read_words
from memaudit.linux.this_process import die_first_if_memory_runs_out, on_one_cpu
from memaudit.progress import Progress
from memaudit.ranges import PAGE_SIZE, Range, total_size
from memaudit.stamp import Series
from memaudit.units import KIB, MIB, format_size, parse_size

_BLOCK_SIZE = 256 * KIB
_STEP = 4 * MIB
_LEAST_HEADROOM = 64 * MIB
_ASSUMED_CACHE = 32 * MIB
_LEAST_READ_BACK = 0.99
_ATTEMPTS = 5


def plant_reserved(series: Series, ranges: list[Range], progress: Progress) -> Frames:
    """O_SYNC makes the mapping uncached, so both the writing and the control reach the modules."""
    total, done = 2 * total_size(ranges), 0
    with LockedBuffer(_BLOCK_SIZE) as staging:
        for memory, block in _mapped_blocks(ranges):
            pages.write(staging.view[: block.size], series, _frames_in(block))
            memory[:] = staging.view[: block.size]
            progress(done := done + block.size, total)
        for memory, block in _mapped_blocks(ranges):
            staging.view[: block.size] = memory
            if not pages.read_back(staging.view[: block.size], series, _frames_in(block)).all():
                raise MemauditError(
                    f"the memory at {block.start:#x} did not read back: reserve another range"
                )
            progress(done := done + block.size, total)
    return np.concatenate([_frames_in(each) for each in ranges])


def _mapped_blocks(ranges: list[Range]) -> Iterator[tuple[memoryview, Range]]:
    with ExitStack() as stack:
        device = os.open("/dev/mem", os.O_RDWR | os.O_SYNC)
        stack.callback(os.close, device)
        for whole in ranges:
            mapping = stack.enter_context(mmap.mmap(device, whole.size, offset=whole.start))
            for block in whole.pieces(_BLOCK_SIZE):
                first, last = block.start - whole.start, block.end - whole.start
                with memoryview(mapping)[first:last] as memory:
                    yield memory, block


def _frames_in(addresses: Range) -> Frames:
    return np.arange(addresses.start // PAGE_SIZE, addresses.end // PAGE_SIZE, dtype=np.uint32)


@contextmanager
def plant_free(series: Series, limit: int | None, progress: Progress) -> Iterator[Frames]:
    """The memory stays ours until the block ends, so saving the trial overwrites none of it."""
    die_first_if_memory_runs_out()
    # So that only one set of caches ever holds a stamp.
    with on_one_cpu() as processor, Path("/proc/self/pagemap").open("rb", 0) as pagemap:
        sweep = np.ones(min(2 * _cache_size(processor), _spare() // 4), np.uint8)
        taken = _FreeMemory(series, min(limit or _spare(), _spare()), pagemap.fileno())
        taken.fill(progress)
        for _ in range(_ATTEMPTS):
            # User space has no portable way to flush a cache but to fill it with something else.
            for _ in range(2):
                sweep += 1
            frames = taken.read_back_and_mend(progress)
            if (good := len(frames) * PAGE_SIZE) >= _LEAST_READ_BACK * taken.filled:
                break
        else:
            sizes = f"{format_size(good)} of {format_size(taken.filled)}"
            raise MemauditError(f"only {sizes} read back: reserve a range")
    yield frames


class _FreeMemory:
    def __init__(self, series: Series, size: int, pagemap: int) -> None:
        if size < PAGE_SIZE:
            raise MemauditError(
                "too little RAM is free to test: close programs, or reserve a range"
            )
        self._series, self._pagemap = series, pagemap
        self._view = memoryview(anonymous_memory(size - size % PAGE_SIZE))
        self._base = address_of(self._view)
        self.filled = 0

    def fill(self, progress: Progress) -> None:
        for step in Range(0, len(self._view)).pieces(_STEP):
            # Others may have taken their share meanwhile.
            if self.filled and _spare() < step.size:
                break
            _make_resident(self._base + step.start, step.size)
            for block, frames in self._blocks(step):
                pages.write(block, self._series, frames)
            self.filled = step.end
            progress(self.filled, 2 * len(self._view))

    def read_back_and_mend(self, progress: Progress) -> Frames:
        """The sorted pages that hold their own stamps. One that the kernel has moved does not."""
        kept = []
        for block, frames in self._blocks(Range(0, self.filled)):
            is_right = pages.read_back(block, self._series, frames)
            kept.append(frames[is_right])
            for index in np.flatnonzero(~is_right).tolist():
                page = block[index * PAGE_SIZE :][:PAGE_SIZE]
                pages.write(page, self._series, frames[index : index + 1])
            progress(self.filled + len(kept) * _BLOCK_SIZE, 2 * self.filled)
        return np.sort(np.concatenate(kept))

    def _blocks(self, part: Range) -> Iterator[tuple[memoryview, Frames]]:
        for block in part.pieces(_BLOCK_SIZE):
            words = read_words(
                self._pagemap, Range(self._base + block.start, self._base + block.end)
            )
            frames = np.frombuffer(words, "<u8") & np.uint64(FRAME_MASK)
            yield self._view[block.start : block.end], frames.astype(np.uint32)


def _spare() -> int:
    headroom = max(_LEAST_HEADROOM, meminfo()["MemTotal"] // 10)
    return max(meminfo()["MemAvailable"] - headroom, 0)


def _make_resident(address: int, size: int) -> None:
    """Locked, or the stamps might go to swap. Root without CAP_IPC_LOCK can only touch it."""
    if not lock(address, size):
        ctypes.memset(address, 0, size)


def _cache_size(processor: int) -> int:
    sizes = Path(f"/sys/devices/system/cpu/cpu{processor}/cache").glob("index*/size")
    return sum(parse_size(each.read_text()) for each in sizes) or _ASSUMED_CACHE
