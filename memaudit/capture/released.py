"""Memory that a stopped process is about to give back to the kernel."""

from collections.abc import Iterator
from functools import cached_property

from memaudit.capture.machine import read_fully
from memaudit.capture.process import ProcessFiles
from memaudit.images.source import SeekableSource
from memaudit.linux.mappings import Mapping
from memaudit.linux.pagemap import FILE_OR_SHARED, page_words
from memaudit.ranges import PAGE_SIZE, Range, merge
from memaudit.result import Origin, process_owner


class ReleasedMemory(SeekableSource):
    def __init__(self, name: str, pid: int, files: ProcessFiles, area: Range) -> None:
        super().__init__(Origin(name=name, format="process"), f"the memory of {name}")
        self.address_space, self.live = "virtual", True
        self._files = files
        self.ranges = merge(self._pages_of_no_file(area))
        self.held = [(area, process_owner(name, pid, area.start, None, allocated=False))]

    def _pages_of_no_file(self, area: Range) -> Iterator[Range]:
        pages = Range(area.start + -area.start % PAGE_SIZE, area.end + -area.end % PAGE_SIZE)
        for page, word in page_words(self._files.pagemap, pages):
            if not word & FILE_OR_SHARED or self._is_shared_memory(page.start):
                yield page

    def _is_shared_memory(self, address: int) -> bool:
        return any(each.start <= address < each.end for each in self._shared_memory)

    @cached_property
    def _shared_memory(self) -> list[Mapping]:
        return [each for each in self._files.mappings() if each.is_shared_memory]

    def read_into(self, address: int, buffer: memoryview) -> None:
        read_fully(self._files.memory, address, buffer, "the process's memory file")
