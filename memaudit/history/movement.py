"""What the tracers say: which stamps stayed put or moved, and how long each owner kept them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from memaudit.history.timeline import time_of
from memaudit.result import Result, Tracer


class Movement(msgspec.Struct, kw_only=True):
    """The sampled stamps of one needle that two or more scans saw."""

    needle: str
    stayed: int
    """How many had a copy at one and the same address in every scan that saw them."""
    moved: int


class Tenure(msgspec.Struct, kw_only=True):
    """How long scans in a row saw sampled stamps with one owner, which is a lower bound."""

    owner: str
    stamps: int
    still_held: int
    median_seconds: float
    longest_seconds: float


_Sightings = list[tuple[float, list[Tracer]]]


def follow(results: Sequence[Result]) -> tuple[list[Movement], list[Tenure]]:
    """Tenures come longest first."""
    sightings: defaultdict[str, _Sightings] = defaultdict(list)
    for result in results:
        moment = time_of(result).timestamp()
        for needle in result.needles:
            if needle.tracers:
                sightings[needle.name].append((moment, needle.tracers))
    followed = {name: scans for name, scans in sightings.items() if len(scans) > 1}
    movements = [_movement(name, scans) for name, scans in followed.items()]
    return movements, _tenures(list(followed.values()), time_of(results[-1]).timestamp())


def _movement(needle: str, scans: _Sightings) -> Movement:
    unchanged: set[tuple[int, int]] = set()
    seen: set[int] = set()
    seen_again: set[int] = set()
    for _, tracers in scans:
        places = {(each.serial, each.address) for each in tracers}
        serials = {each.serial for each in tracers}
        unchanged -= {place for place in unchanged - places if place[0] in serials}
        unchanged |= {place for place in places - unchanged if place[0] not in seen}
        seen_again |= serials & seen
        seen |= serials
    stayed = len({serial for serial, _ in unchanged} & seen_again)
    return Movement(needle=needle, stayed=stayed, moved=len(seen_again) - stayed)


def _tenures(needles: list[_Sightings], now: float) -> list[Tenure]:
    kept_for: defaultdict[str, list[float]] = defaultdict(list)
    still_held: Counter[str] = Counter()
    for scans in needles:
        for (_, owner), seconds in _longest_stays(scans).items():
            kept_for[owner].append(seconds)
        last_seen, tracers = scans[-1]
        if last_seen == now:
            still_held.update(owner for _, owner in {(t.serial, t.owner) for t in tracers})
    tenures = [
        Tenure(
            owner=owner,
            stamps=len(stays),
            still_held=still_held[owner],
            median_seconds=statistics.median(stays),
            longest_seconds=max(stays),
        )
        for owner, stays in kept_for.items()
    ]
    return sorted(tenures, key=lambda each: (-each.longest_seconds, -each.stamps, each.owner))


def _longest_stays(scans: _Sightings) -> dict[tuple[int, str], float]:
    """By serial and owner. A stay ends at the first scan that does not see it."""
    since: dict[tuple[int, str], float] = {}
    longest: dict[tuple[int, str], float] = {}
    previous = 0.0
    for moment, tracers in [*scans, (0.0, [])]:
        held = {(each.serial, each.owner) for each in tracers}
        for ended in since.keys() - held:
            longest[ended] = max(longest.get(ended, 0.0), previous - since.pop(ended))
        since.update(dict.fromkeys(held - since.keys(), moment))
        previous = moment
    return longest
