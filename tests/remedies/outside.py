"""Counting a guest's stamps from outside, which disturbs nothing."""

import json
from collections import Counter

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image


def seed(guest, arguments, prefix=""):
    """The run, whose delivery must be proven."""
    run = json.loads(guest.output(f"{prefix} memaudit seed --json {arguments}", timeout=600))
    assert all(each["proof"] for each in run["channels"])
    return run["run"]


def left(guest, run, image=None):
    """The copies in each channel that has any, in RAM or in `image`."""
    image = image or guest.dump(guest.folder / "dump")
    result = scan_image(Query(runs=[run], owners=False), image)
    assert result.coverage.scanned_bytes
    return Counter({each.channel: each.copies for each in result.needles if each.copies})
