"""The published targets, at full size: 256 MiB of freed stamps in a 1 GiB guest."""

import pytest

from benchmarks.collectors import OURS, SCAN, trial

pytestmark = [pytest.mark.guest, pytest.mark.extended]


@pytest.mark.parametrize("name", OURS)
def test_a_collector_sees_nearly_all_that_an_outside_dump_saw(name):
    before, seen, _, _ = trial(OURS[name])
    assert before.distinct > 8_000_000
    assert seen.distinct >= (0.95 if "scan" in name else 0.9) * before.distinct


@pytest.mark.parametrize("options", ["--no-owners", ""])
def test_ten_scans_breed_no_copies_and_lose_little(options):
    before, _, after, _ = trial(f"{SCAN} {options}", runs=10)
    assert after.distinct > 0.95 * before.distinct
    assert after.copies - after.distinct < 0.001 * after.distinct
