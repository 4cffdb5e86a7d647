"""One pass over one source, before anything is made of it."""

from dataclasses import dataclass, field

from memaudit.images.source import Source
from memaudit.kernel.notes import find_note_pages
from memaudit.progress import Progress
from memaudit.scanner.engine import Scanner
from memaudit.scanner.store import HitStore
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Window


class NoteMatcher:
    """Picks up VMCOREINFO on the way, so that opening the kernel needs no pass of its own."""

    reach = 32

    def match(self, window: Window, tally: Tally) -> None:
        data = window.data[window.start : window.stop + self.reach]
        pages = find_note_pages(data, window.address + window.start)
        tally.note_pages += [page for page in pages if page < window.address + window.stop]


@dataclass
class Reading:
    source: Source
    tally: Tally = field(default_factory=Tally)
    hits: HitStore = field(default_factory=HitStore)


def read_source(scanner: Scanner, source: Source, progress: Progress) -> Reading:
    reading = Reading(source)
    for part in scanner.scan(source):
        while part.hits:
            reading.hits.add(part.hits.pop())
        reading.tally.add(part)
        progress(reading.tally.scanned_bytes, source.expected_size)
    source.finish()
    return reading
