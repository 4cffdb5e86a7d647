import numpy as np

from memaudit import stamp
from memaudit.audits.retention import pages
from memaudit.scanner.decayed.matcher import recognisable

SERIES = stamp.Series("0badcafe", "retention")
# One checksum in this page has so few ones that zeros come close to it.
FRAMES = np.array([166540], np.uint32)


def test_zeros_that_resemble_one_stamp_by_chance_are_no_survivor():
    written = np.stack(pages.pattern(SERIES, FRAMES))
    assert recognisable(np.bitwise_count(written[2:]).sum(0, np.uint8).ravel()).sum() == 1
    found = np.zeros_like(written)
    assert pages.compare(found, SERIES, FRAMES).recovered.tolist() == [0]
    found[:, 0, 5] = written[:, 0, 5] ^ np.uint64(0b10101)
    assert pages.compare(found, SERIES, FRAMES).recovered.all()
