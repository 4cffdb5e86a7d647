"""Scan this machine: its RAM and its swap, with a control marker to prove that the scan sees."""

from contextlib import ExitStack
from pathlib import Path

from memaudit.audits.attribution import overlapping
from memaudit.audits.control import Control
from memaudit.audits.needles import Query
from memaudit.audits.reading import Reading
from memaudit.audits.scan import Audit
from memaudit.capture.collectors import open_collector
from memaudit.capture.swap import open_swap
from memaudit.images.source import Source
from memaudit.linux.mappings import parse_smaps
from memaudit.linux.pagemap import physical_pages, read_words
from memaudit.linux.swaps import active_swap, zswap_holds_pages
from memaudit.linux.this_process import huge_pages
from memaudit.progress import Progress, silent
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.result import Result
from memaudit.scanner.tally import FIRST_RULE


class LiveAudit(ExitStack):
    """Ready to read once it is made, as often as needed."""

    def __init__(self, query: Query, via: str | None = None, *, swap: bool = True) -> None:
        super().__init__()
        self._with_swap = swap
        self._ram = self.enter_context(open_collector(via))
        self.audit = Audit(query)
        self._control = Control()
        self.enter_context(self._control.planted_here())
        # An area that is switched off meanwhile still holds what went to it.
        self._swap_paths = active_swap()
        if swap:
            self._ram.outside = [each for each in self._ram.outside if each != "swap"]
            self._ram.outside += ["swap that is not active", "freed compressed swap"]

    def read(self, progress: Progress = silent) -> list[Reading]:
        """Everything is read before any owner is named, because that takes memory."""
        doubts: list[str] = []
        sources: list[Source] = [self._ram]
        if self._with_swap:
            self._swap_paths = list(dict.fromkeys(self._swap_paths + active_swap()))
            sources += open_swap(self._swap_paths, self, doubts)
        total = sum(source.expected_size or 0 for source in sources)
        readings: list[Reading] = []
        for source in sources:
            before = sum(reading.tally.scanned_bytes for reading in readings)
            readings.append(self.audit.read(source, _after(before, total, progress)))
        if self._with_swap and zswap_holds_pages():
            doubts.append("zswap holds compressed pages, which cannot be searched")
        self._ram.doubts += doubts + self._control.doubts(readings[0])
        if self.audit.query.rules:
            # The compiled rules hold their own strings.
            own = _own_heap()
            readings[0].hits.leave_out(
                lambda hits: (hits["needle"] >= FIRST_RULE) & overlapping(hits, own)
            )
        return readings


def scan_machine(
    query: Query, via: str | None = None, *, swap: bool = True, progress: Progress = silent
) -> Result:
    # A huge page wipes 2 MiB of freed memory at a touch.
    with huge_pages(allowed=False), LiveAudit(query, via, swap=swap) as live:
        conclusion = live.audit.begin()
        for reading in live.read(progress):
            conclusion.add(reading)
        return conclusion.result()


def _after(before: int, total: int, progress: Progress) -> Progress:
    return lambda done, _: progress(before + done, total)


def _own_heap() -> list[Range]:
    """The physical pages of this process's anonymous memory."""
    mappings = parse_smaps(Path("/proc/self/smaps").read_bytes())
    with Path("/proc/self/pagemap").open("rb", 0) as pagemap:
        words = b"".join(
            read_words(pagemap.fileno(), each)
            for each in mappings
            if each.touched and not each.inode and each.permissions.startswith("rw")
        )
    return [Range(page, page + PAGE_SIZE) for page in physical_pages(words)]
