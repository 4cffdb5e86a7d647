import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memaudit.history.movement import follow
from memaudit.history.timeline import curves, reboots, time_of
from tests.reports.samples import FREE, RUN, scan, series

DAY = 86400
RAM = f"{RUN}/ram"


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(0.5, 9))
def test_a_planted_half_life_is_found(days):
    (curve,) = curves(series([round(2**21 * 0.5 ** (day / days)) for day in range(12)]))
    assert curve.half_life_seconds == pytest.approx(days * DAY, rel=0.02)


@pytest.mark.parametrize(
    ("counts", "reason"),
    [
        ([8000, 4000, 2000], "too few scans with survivors"),
        ([8000, 0, 0, 0, 0], "too few scans with survivors"),
        ([8000, 7900, 7800, 7700], "too flat to fit"),
        ([500] * 6, "too flat to fit"),
        ([2_000_000, 900, 890, 880, 880, 880, 870], "not a steady decay"),
    ],
)
def test_no_half_life_without_steady_decay(counts, reason):
    (curve,) = curves(series(counts))
    assert (curve.half_life_seconds, curve.no_half_life) == (None, reason)


def test_neither_a_reboot_nor_an_incomplete_scan_counts_as_decay():
    results = series([8000, 4000, 2000, 1000, 11, 12])
    results[4].doubts = ["most of it was not read"]
    results[5].origin.boot_id = "second"
    assert curves(results)[0].half_life_seconds == pytest.approx(DAY)


def test_reboots_are_seen_across_images_with_no_boot_id():
    results = [scan(day, boot=boot) for day, boot in enumerate([None, "a", None, "a", None, "b"])]
    assert reboots(results) == [time_of(results[5])]


def test_an_image_from_before_the_seeding_is_no_point():
    results = [scan(-1, [(RAM, FREE, 0)]), *series([50])]
    assert [each.distinct for each in curves(results)[0].points] == [50]


def test_stamps_that_stay_and_move_and_who_keeps_them():
    days = [
        [(1, 100, "slab"), (2, 200, "free"), (3, 300, "free"), (4, 400, "slab")],
        [(1, 100, "slab"), (2, 900, "swap"), (4, 400, "slab"), (4, 800, "swap")],
        [(1, 100, "slab"), (2, 200, "free"), (5, 500, "free")],
    ]
    results = [scan(day, [(RAM, FREE, 9)], tracers=each) for day, each in enumerate(days)]
    (movement,), tenures = follow(results)
    assert (movement.stayed, movement.moved) == (2, 1)
    assert {t.owner: (t.stamps, t.still_held, t.longest_seconds / DAY) for t in tenures} == {
        "slab": (2, 1, 2),
        "free": (3, 2, 0),
        "swap": (2, 0, 0),
    }
