"""Wipe, and then look whether it worked."""

from contextlib import ExitStack

from memaudit.audits.live import LiveAudit
from memaudit.audits.needles import Query
from memaudit.capture.machine import local_origin
from memaudit.errors import UnavailableError
from memaudit.progress import Bar
from memaudit.remedies.wipe import wipe
from memaudit.result import Coverage, Result


def wipe_and_scan(query: Query, bar: Bar, *, swap: bool) -> Result:
    """A machine that forbids scans is wiped all the same."""
    with ExitStack() as resources:
        try:
            # Made first, so that a mistake in the query costs no evidence.
            live = resources.enter_context(LiveAudit(query))
        except UnavailableError as obstacle:
            doubts, notes = wipe(bar, swap=swap)
            return Result(
                verdict="inconclusive",
                doubts=[*doubts, f"it was wiped, but not scanned: {obstacle}"],
                notes=notes,
                origin=local_origin("this machine", "none"),
                coverage=Coverage(scope="this machine's RAM"),
            )
        conclusion = live.audit.begin()
        doubts, notes = wipe(bar, swap=swap)
        conclusion.doubts += doubts
        conclusion.notes += notes
        with bar("Scanning") as progress:
            for reading in live.read(progress):
                conclusion.add(reading)
        return conclusion.result()
