"""One pass over one source, before anything is made of it."""

from dataclasses import dataclass, field

import numpy as np

from memaudit.audits.attribution import hit_ends
from memaudit.images.source import Source
from memaudit.kernel.notes import find_note_pages
from memaudit.owners.page_states import PageStates
from memaudit.progress import Progress
from memaudit.scanner.engine import Scanner
from memaudit.scanner.store import HitStore
from memaudit.scanner.tally import HIT, Tally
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
    page_states: PageStates | None = None


def read_source(scanner: Scanner, source: Source, progress: Progress) -> Reading:
    reading = Reading(source)
    if source.live and source.address_space == "physical" and PageStates.available():
        reading.page_states = PageStates()
    for part in scanner.scan(source, reading.page_states.glance if reading.page_states else None):
        if reading.page_states and (hits := np.concatenate([np.empty(0, HIT), *part.hits])).size:
            reading.page_states.record(hits["address"], hit_ends(hits))
        while part.hits:
            reading.hits.add(part.hits.pop())
        reading.tally.add(part)
        progress(reading.tally.scanned_bytes, source.expected_size)
    source.finish()
    return reading
