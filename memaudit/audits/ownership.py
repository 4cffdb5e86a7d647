"""Choose how the owners in a source are found."""

from memaudit.audits.needles import Query
from memaudit.images.source import Source
from memaudit.kernel.notes import find_note_pages
from memaudit.owners.holdings import OwnerFinder
from memaudit.owners.ranged import RangedOwners
from memaudit.scan.tally import Tally
from memaudit.scan.window import Window


class NoteMatcher:
    """Picks up VMCOREINFO on the way, so that opening the kernel needs no pass of its own."""

    reach = 32

    def match(self, window: Window, tally: Tally) -> None:
        data = window.data[window.start : window.stop + self.reach]
        pages = find_note_pages(data, window.address + window.start)
        tally.note_pages += [page for page in pages if page < window.address + window.stop]


def find_owners(source: Source, tally: Tally, query: Query, *, has_hits: bool) -> OwnerFinder:
    return RangedOwners()
