"""One host's results in order: survival curves, reboots and half-lives."""

import math
import statistics
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from memaudit.result import Result

_POINTS_FOR_A_FIT = 4
_LEAST_R_SQUARED = 0.9
# Below this, counting noise outweighs the trend on a log scale.
_LEAST_COUNT_FOR_A_FIT = 10


def host_of(result: Result) -> str:
    """The machine whose memory was read, where that is known, or else the one that read it."""
    return result.origin.host or result.host


def time_of(result: Result) -> datetime:
    return in_utc(result.origin.captured_at or result.scanned_at)


def in_order(results: Iterable[Result]) -> list[Result]:
    """Oldest first. Of several scans of one image, the worst speaks for it."""
    severity = ("clean", "inconclusive", "found").index
    return sorted(results, key=lambda result: (time_of(result), severity(result.verdict)))


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class Point(msgspec.Struct, gc=False):
    at: datetime
    distinct: int
    complete: bool
    """False if the scan had doubts, so that `distinct` is only a lower bound."""


class Curve(msgspec.Struct, kw_only=True):
    """The stamps of one run in one channel, from scan to scan."""

    run: str
    channel: str
    seeded: int | None
    seeded_at: datetime | None
    points: list[Point] = []
    half_life_seconds: float | None = None
    no_half_life: str | None = None
    """Why the data supports none."""

    @property
    def left(self) -> int:
        return self.points[-1].distinct

    @property
    def survived(self) -> float | None:
        return self.left / self.seeded if self.seeded else None

    @property
    def age_seconds(self) -> float | None:
        return (self.points[-1].at - self.seeded_at).total_seconds() if self.seeded_at else None


def reboots(results: Sequence[Result]) -> list[datetime]:
    """The time of the first scan of each boot but the first."""
    moments = []
    previous = None
    for result in results:
        boot = result.origin.boot_id or previous
        if previous and boot != previous:
            moments.append(time_of(result))
        previous = boot
    return moments


def curves(results: Sequence[Result]) -> list[Curve]:
    found: dict[str, Curve] = {}
    for result in results:
        moment, complete = time_of(result), not result.doubts
        for needle in result.needles:
            if not (needle.run and needle.channel):
                continue
            seeded_at = needle.seeded_at and in_utc(needle.seeded_at)
            if seeded_at and moment < seeded_at and not needle.found:
                continue
            if needle.name not in found:
                found[needle.name] = Curve(
                    run=needle.run,
                    channel=needle.channel,
                    seeded=needle.seeded,
                    seeded_at=seeded_at,
                )
            found[needle.name].points.append(Point(moment, needle.distinct or 0, complete))
    boots = reboots(results)
    for curve in found.values():
        _fit(curve, boots)
    return list(found.values())


def _fit(curve: Curve, boots: list[datetime]) -> None:
    """Fit an exponential within the curve's first boot: a reboot is a step, not decay."""
    start = curve.points[0].at
    end = next((boot for boot in boots if boot > start), datetime.max.replace(tzinfo=UTC))
    counts = {
        (each.at - start).total_seconds(): each.distinct
        for each in curve.points
        if each.complete and each.at < end and each.distinct >= _LEAST_COUNT_FOR_A_FIT
    }
    times, halvings = list(counts), [math.log2(count) for count in counts.values()]
    if len(times) < _POINTS_FOR_A_FIT:
        curve.no_half_life = "too few scans with survivors"
    elif halvings[0] - halvings[-1] < 1:
        curve.no_half_life = "too flat to fit"
    elif statistics.correlation(times, halvings) > -math.sqrt(_LEAST_R_SQUARED):
        curve.no_half_life = "not a steady decay"
    else:
        curve.half_life_seconds = -1 / statistics.linear_regression(times, halvings).slope
