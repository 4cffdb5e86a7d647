"""What is in all of RAM and swap once a command, or a whole session, has ended."""

from collections.abc import Callable

import numpy as np

from memaudit.audits.attribution import hit_ends, overlapping
from memaudit.audits.live import LiveAudit
from memaudit.audits.reading import Reading
from memaudit.audits.verify.canary import ByShowing
from memaudit.audits.verify.cushion import cushion
from memaudit.audits.verify.session import Request, Session
from memaudit.linux.c import libc
from memaudit.progress import Bar
from memaudit.ranges import Range
from memaudit.result import Finding, Result
from memaudit.scanner.tally import Hits
from memaudit.stamp import Series

_MCL_CURRENT, _MCL_ONFAULT = 1, 4


def verify_machine(live: LiveAudit, request: Request, wait: Callable[[], None], bar: Bar) -> Result:
    """With no command, `wait` lasts as long as the user's session."""
    needles = live.audit.needles
    conclusion = live.audit.begin()
    if isinstance(request.delivery, ByShowing):
        request.delivery.show()
    # This scan also pages in all the code that the second one runs.
    with bar("Looking before") as progress:
        before = live.read(progress)
    if needles.has_others:
        keys = (key for reading in before for key in reading.tally.serials)
        needles.stamps.ignored_runs = {Series.from_key(key).run for key in keys}
    libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT)

    after: list[Reading] = []

    def look() -> None:
        with bar("Scanning") as progress:
            after.extend(live.read(progress))

    command = None
    if request.command:
        session = Session(request, look, None)
        command = session.run()
        conclusion.doubts += session.doubts
    else:
        with cushion():
            wait()
        look()
    libc.munlockall()

    for index, reading in enumerate(after):
        earlier = list(before[index].hits.drain()) if index < len(before) else []
        if isinstance(request.delivery, ByShowing):
            conclusion.notes += _leave_out_shown(reading, earlier, needles.number("canary"))
        for finding in conclusion.add(reading):
            finding.preexisting = _was_there(finding, needles.number(finding.needle), earlier)
    scope = " and ".join(reading.source.scope for reading in after)
    return conclusion.result(f"{scope} (machine scope)", command)


def _leave_out_shown(reading: Reading, earlier: list[Hits], canary: int) -> list[str]:
    """A fresh canary that is there before the command starts was put there by showing it."""
    shown = [
        Range(address, address + size)
        for hits in earlier
        for address, size in hits[hits["needle"] == canary][["address", "size"]].tolist()
    ]
    reading.hits.leave_out(lambda hits: (hits["needle"] == canary) & overlapping(hits, shown))
    return [f"showing the canary made {len(shown)} copies, which are not counted"] if shown else []


def _was_there(finding: Finding, needle: int, earlier: list[Hits]) -> bool:
    for hits in earlier:
        index = int(np.searchsorted(hits["address"], np.uint64(finding.address), "right"))
        near = hits[max(index - 16, 0) : index]
        if np.any((near["needle"] == needle) & (hit_ends(near) > finding.address)):
            return True
    return False
