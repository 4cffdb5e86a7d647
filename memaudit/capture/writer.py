"""Writing a source to a LiME image without leaving copies of it in memory."""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

from memaudit.buffer import LockedBuffer
from memaudit.capture.destination import check_destination, check_not_in_ram, check_room
from memaudit.capture.zstd import Compressor
from memaudit.errors import MemauditError
from memaudit.files import atomic_file, bypass_cache, exclusive, write_all
from memaudit.images import lime
from memaudit.images.sidecar import Sidecar
from memaudit.images.source import Source
from memaudit.progress import Progress, silent
from memaudit.ranges import PAGE_SIZE, Range, merge, merge_gaps, total_size
from memaudit.units import KIB, MIB

_BLOCK_SIZE = MIB
# For a header, what the last write left over, and data that grows when it is compressed.
_STAGING_SIZE = _BLOCK_SIZE + 16 * KIB


def write_image(
    source: Source,
    path: Path,
    *,
    compress: bool = False,
    replace: bool = False,
    progress: Progress = silent,
) -> Sidecar:
    """The image appears only when it is whole, and never before its sidecar."""
    check_destination(path, replace=replace)
    if source.live:
        check_not_in_ram(path.parent)
    check_room(path.parent, source.expected_size or 0)
    started_at = datetime.now(UTC)
    with ExitStack() as turn, ExitStack() as stack:
        descriptor = stack.enter_context(atomic_file(path, replace=replace))
        output = stack.enter_context(closing(_Output(descriptor, compress)))
        done = 0
        for header, block in _records(source, output.block):
            if not done:
                check_room(path.parent, total_size(source.ranges))
            if header:
                output.write(memoryview(bytearray(header)))
            output.write(output.block[: block.size])
            done += block.size
            progress(done, source.expected_size)
        size, sha256 = output.finish()
        sidecar = Sidecar(
            sha256=sha256,
            size=size,
            started_at=started_at,
            finished_at=datetime.now(UTC),
            collector=source.origin.format,
            host=source.origin.host,
            boot_id=source.origin.boot_id,
            kernel=source.origin.kernel,
            footprint_bytes=source.origin.footprint_bytes,
            ranges=merge([*source.ranges, *source.gaps]),
            gaps=merge_gaps(source.gaps),
        )
        os.fsync(descriptor)
        # Held until the image has its name, or two captures could mix their files.
        turn.enter_context(exclusive(path.parent))
        check_destination(path, replace=replace)
        # An older image must never sit beside the new sidecar.
        path.unlink(missing_ok=True)
        sidecar.save(path)
    return sidecar


def _records(source: Source, buffer: memoryview) -> Iterator[tuple[bytes, Range]]:
    """Each block, with the header that precedes it. A header is a promise that must be kept."""
    position = promised = 0
    for block in source.read_pass(buffer):
        header = b""
        if position == promised:
            index = bisect_right(source.ranges, block.start, key=lambda each: each.start) - 1
            position, promised = block.start, source.ranges[index].end
            header = lime.header(Range(position, promised))
        if block.start != position:
            break
        position = block.end
        yield header, block
    if position != promised or not promised or source.doubts:
        causes = [*source.doubts, *(gap.reason for gap in reversed(source.gaps)), "it gave nothing"]
        raise MemauditError(
            f"no image was written, because {source.origin.name} failed ({causes[0]}): "
            "try again, or try another collector"
        )


class _Output:
    """A file written past the page cache, from locked memory that live sources leave out."""

    def __init__(self, descriptor: int, compress: bool) -> None:
        self._descriptor = descriptor
        self._compressor = Compressor() if compress else None
        workspace_size = self._compressor.workspace_size if self._compressor else 0
        self._memory = LockedBuffer(_BLOCK_SIZE + _STAGING_SIZE + workspace_size + PAGE_SIZE)
        self.block = self._memory.view[:_BLOCK_SIZE]
        self._staging = self._memory.view[_BLOCK_SIZE:][:_STAGING_SIZE]
        if self._compressor:
            self._compressor.work_in(self._memory.view[_BLOCK_SIZE + _STAGING_SIZE :])
        self._staged = self._flushed = self._size = 0
        self._hash = hashlib.sha256()
        self._hasher = ThreadPoolExecutor(1)
        self._hashing: Future[None] = self._hasher.submit(self._hash.update, b"")
        self._direct = bypass_cache(descriptor)

    def write(self, data: memoryview) -> None:
        """Hashing carries on while the disk is written and the next block is read."""
        self._hashing.result()
        start = self._staged - self._flushed
        self._staging[:start] = self._staging[self._flushed : self._staged]
        if self._compressor:
            size = self._compressor.compress(data, self._staging[start:])
        else:
            size = len(data)
            self._staging[start : start + size] = data
        self._staged = start + size
        self._size += size
        self._hashing = self._hasher.submit(self._hash.update, self._staging[start : self._staged])
        self._flushed = self._staged - self._staged % PAGE_SIZE
        self._put(self._staging[: self._flushed])

    def finish(self) -> tuple[int, str]:
        """The file's size and SHA-256."""
        self._hashing.result()
        last_page = self._staging[self._flushed :][:PAGE_SIZE]
        used = self._staged - self._flushed
        last_page[used:] = bytes(PAGE_SIZE - used)
        self._put(last_page)
        os.ftruncate(self._descriptor, self._size)
        self._evict()
        return self._size, self._hash.hexdigest()

    def close(self) -> None:
        self._hasher.shutdown()
        self._memory.wipe()

    def _put(self, pages: memoryview) -> None:
        write_all(self._descriptor, pages)
        if not self._direct:
            self._evict()

    def _evict(self) -> None:
        os.fdatasync(self._descriptor)
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
