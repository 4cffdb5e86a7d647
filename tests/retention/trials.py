"""Trials as `arm` leaves them, with stamps made from the specification."""

from datetime import UTC, datetime, timedelta

import numpy as np

from memaudit.audits.retention.checking import save_frames
from memaudit.history.trials import Boot, Hardware, Trial
from memaudit.ranges import Range
from tests.builders import stamps

PAGE = 4096
START, SIZE = 0x200000, 0x100000
RUN = "0badcafe"
WRITTEN = stamps(SIZE // 32, RUN, channel=18, first=START // 32)


def armed_trial(**fields):
    defaults = {
        "run": RUN,
        "host": "laptop",
        "armed_at": datetime.now(UTC) - timedelta(hours=1),
        "method": "reserved",
        "size": SIZE,
        "stamps": SIZE // 32,
        "span": Range(START, START + SIZE),
        "hardware": Hardware(board="Example board", dimms=["DIMM 0: 8 GiB DDR4"]),
        "boot": Boot(boot_id="an earlier boot", zeroes_free_pages=False, mor="not requested"),
    }
    trial = Trial(**defaults | fields)
    save_frames(trial, np.arange(START // PAGE, (START + SIZE) // PAGE, dtype=np.uint32))
    trial.save()
    return trial


def memory_with(tested, init_on_free="off"):
    """All of a small machine's memory, with its kernel's log."""
    log = f"mem auto-init: stack:off, heap alloc:on, heap free:{init_on_free}\n".encode()
    return (log if init_on_free else b"").ljust(START, b"\0") + tested + bytes(PAGE)
