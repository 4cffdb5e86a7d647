"""The virtual memory of one running process. The process is not stopped."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from memaudit.capture.machine import local_origin, read_fully
from memaudit.errors import MemauditError, UnreadableError
from memaudit.images.source import SeekableSource
from memaudit.linux.mappings import Mapping, parse_smaps
from memaudit.linux.pagemap import EXCLUSIVE, SWAPPED, page_words, touched_pages
from memaudit.linux.processes import name_of, process_status
from memaudit.ranges import PAGE_SIZE, Gap, Range, merge, subtract


@contextmanager
def _explained(pid: int) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ProcessLookupError):
        raise MemauditError(f"no process {pid} has memory to read: check the number") from None
    except PermissionError:
        raise MemauditError(f"not allowed to read process {pid}: run it with sudo") from None


def _folder_with_memory(pid: int) -> Path:
    """The first thread may have ended before the others."""
    threads = [str(pid), *(each.name for each in Path(f"/proc/{pid}/task").iterdir())]
    for thread in threads:
        with suppress(OSError):
            if "VmSize" in process_status(thread):
                return Path(f"/proc/{thread}")
    raise ProcessLookupError


class ProcessFiles(ExitStack):
    """The kernel checks permission only on opening, so these outlast PR_SET_DUMPABLE."""

    def __init__(self, pid: int, memory_mode: str = "rb") -> None:
        super().__init__()
        with _explained(pid), ExitStack() as opened:
            self.folder = folder = _folder_with_memory(pid)
            self.memory = opened.enter_context((folder / "mem").open(memory_mode, 0)).fileno()
            self.pagemap = opened.enter_context((folder / "pagemap").open("rb", 0)).fileno()
            self._smaps = opened.enter_context((folder / "smaps").open("rb", 0))
            self.push(opened.pop_all())

    def mappings(self) -> list[Mapping]:
        self._smaps.seek(0)
        return parse_smaps(self._smaps.readall())

    def has_memory(self) -> bool:
        return bool(os.pread(self._smaps.fileno(), 1, 0))


class ProcessSource(SeekableSource):
    """The pages that it had touched when this was opened, whatever their protection."""

    def __init__(self, pid: int, files: ProcessFiles | None = None) -> None:
        with _explained(pid), ExitStack() as resources:
            self.files = files or resources.enter_context(ProcessFiles(pid))
            self._open(pid)
            self.resources.push(resources.pop_all())

    def _open(self, pid: int) -> None:
        self.process_name = name_of(pid)
        name = f"{self.process_name} (pid {pid})"
        super().__init__(local_origin(name, "process"), f"the memory of {name}")
        self.address_space, self.pid, self.live = "virtual", pid, True
        self.outside = [
            "the kernel and other processes",
            "memory that it has given back",
            "the parts of its files that it never touched",
            "video and device memory",
            "CPU registers",
        ]
        self.stack_pointers = list(self._sleeping_stack_pointers())
        self.mappings = self.files.mappings()
        pagemap = self.files.pagemap
        self.ranges = merge(
            part for each in self.mappings for part in self._pages_of(each, pagemap)
        )
        # A process that ends meanwhile seems to have touched nothing.
        if not self.files.has_memory():
            raise ProcessLookupError

    def leave_out_shared_pages(self) -> None:
        """Keep those that go when this process lets go of them. A swapped one may be either."""
        words = (each for area in self.ranges for each in page_words(self.files.pagemap, area))
        self.ranges = merge(page for page, word in words if word & (EXCLUSIVE | SWAPPED))
        self.gaps = []

    def _sleeping_stack_pointers(self) -> Iterator[int]:
        for thread in (self.files.folder / "task").iterdir():
            with suppress(OSError, IndexError):
                yield int((thread / "syscall").read_text().split()[-2], 16)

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
            self.files.folder / f"map_files/{mapping.start:x}-{mapping.end:x}",
            # Only root may follow that one.
            self.files.folder / f"root{mapping.path}",
            *self.files.folder.glob("fd/*"),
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
        read_fully(self.files.memory, address, buffer, "the process's memory file")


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
