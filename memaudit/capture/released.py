"""Private memory that a stopped process is about to give back to the kernel."""

from collections.abc import Iterator

from memaudit.capture.machine import read_fully
from memaudit.capture.process import ProcessFiles
from memaudit.images.source import SeekableSource
from memaudit.linux.pagemap import FILE_OR_SHARED, read_words, touched_pages
from memaudit.ranges import PAGE_SIZE, Range, merge
from memaudit.result import Origin, process_owner


class ReleasedMemory(SeekableSource):
    def __init__(self, name: str, pid: int, files: ProcessFiles, area: Range) -> None:
        super().__init__(Origin(name=name, format="process"), f"the memory of {name}")
        self.address_space, self.live = "virtual", True
        self._files = files
        self.ranges = merge(self._private_pages(area))
        self.held = [(area, process_owner(name, pid, area.start, None, allocated=False))]

    def _private_pages(self, area: Range) -> Iterator[Range]:
        pages = Range(area.start + -area.start % PAGE_SIZE, area.end + -area.end % PAGE_SIZE)
        for run in touched_pages(self._files.pagemap, pages):
            words = memoryview(read_words(self._files.pagemap, run)).cast("Q")
            pairs = zip(run.pieces(PAGE_SIZE), words, strict=True)
            yield from (page for page, word in pairs if not word & FILE_OR_SHARED)

    def read_into(self, address: int, buffer: memoryview) -> None:
        read_fully(self._files.memory, address, buffer, "the process's memory file")
