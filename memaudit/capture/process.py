"""The virtual memory of one running process. The process is not stopped."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from memaudit.capture.machine import local_origin, read_fully
from memaudit.capture.mappings import Mapping, parse_smaps
from memaudit.capture.pagemap import touched_pages
from memaudit.errors import MemauditError, UnreadableError
from memaudit.images.source import SeekableSource
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge, merge_gaps, subtract
from memaudit.text import decode_name


class ProcessSource(SeekableSource):
    """The pages that it had touched when this was opened, whatever their protection."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}")
        try:
            self._open(pid)
        except (FileNotFoundError, ProcessLookupError):
            raise MemauditError(f"no process {pid} has memory to read: check the number") from None
        except PermissionError:
            raise MemauditError(f"not allowed to read process {pid}: run it with sudo") from None

    def _open(self, pid: int) -> None:
        self.process_name = decode_name((self._folder / "comm").read_bytes().removesuffix(b"\n"))
        name = f"{self.process_name} (pid {pid})"
        super().__init__(local_origin(name, "process"), f"the memory of {name}")
        self.address_space, self.pid, self.live = "virtual", pid, True
        self.outside = [
            "the kernel and other processes",
            "memory that it has given back",
            "files, beyond their pages that it has in use",
            "video and device memory",
            "CPU registers",
        ]
        with ExitStack() as resources, (self._folder / "pagemap").open("rb", 0) as pagemap:
            self._memory = resources.enter_context((self._folder / "mem").open("rb", 0)).fileno()
            self.mappings = parse_smaps((self._folder / "smaps").read_bytes())
            if not self.mappings:
                raise ProcessLookupError
            self.ranges = merge(
                part for each in self.mappings for part in self._pages_of(each, pagemap.fileno())
            )
            # A process that ends meanwhile seems to have touched nothing.
            if not (self._folder / "maps").read_bytes():
                raise ProcessLookupError
            self.resources.push(resources.pop_all())

    def _pages_of(self, mapping: Mapping, pagemap: int) -> list[Range]:
        pages = touched_pages(pagemap, mapping) if mapping.touched else []
        if mapping.is_shared_memory and (rest := subtract([mapping], pages)):
            # Another process may have filled pages that this one has yet to look at.
            filled = self._filled_parts(mapping)
            if filled is not None:
                return [*pages, *filled]
            reason = "shared memory that it has not touched, which only root can inspect"
            self.gaps += [Gap(each.start, each.end, reason) for each in rest]
        return pages

    def _filled_parts(self, mapping: Mapping) -> list[Range] | None:
        names = [
            self._folder / f"map_files/{mapping.start:x}-{mapping.end:x}",
            # Only root may follow that one.
            self._folder / f"root{mapping.path}",
            *self._folder.glob("fd/*"),
        ]
        for name in names:
            with suppress(OSError):
                if name.is_file() and (name.stat().st_dev, name.stat().st_ino) == mapping.file_id:
                    with name.open("rb", 0) as file:
                        return list(_data_in(file.fileno(), mapping))
        return None

    def read_into(self, address: int, buffer: memoryview) -> None:
        if address >= 1 << 63:
            raise UnreadableError(f"{address:#x} is not an address of a process")
        read_fully(self._memory, address, buffer, "the process's memory file")

    def read_pass(self, buffer: memoryview) -> Iterator[Range]:
        for whole in self.ranges:
            for piece in whole.pieces(len(buffer) - len(buffer) % PAGE_SIZE):
                yield from self._read_around_failures(piece, buffer)
        self.gaps = merge_gaps(self.gaps)

    def _read_around_failures(self, piece: Range, buffer: memoryview) -> Iterator[Range]:
        try:
            self.read_into(piece.start, buffer[: piece.size])
        except UnreadableError as error:
            if piece.size == PAGE_SIZE:
                self.gaps.append(Gap(piece.start, piece.end, str(error)))
                return
        else:
            yield piece
            return
        for page in piece.pieces(PAGE_SIZE):
            yield from self._read_around_failures(page, buffer)


def _data_in(file: int, mapping: Mapping) -> Iterator[Range]:
    """The mapped parts of a sparse file that are not holes."""
    shift = mapping.start - mapping.offset
    position = mapping.offset
    while position + shift < mapping.end:
        try:
            start = os.lseek(file, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        position = os.lseek(file, start, os.SEEK_HOLE)
        position += -position % PAGE_SIZE
        yield Range(start + shift, min(position + shift, mapping.end))
