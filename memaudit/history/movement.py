"""What the tracers say: which stamps stayed put or moved, and how long each owner kept them."""

import statistics
from collections import defaultdict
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
    """From the first to the last scan that saw a sampled stamp with one owner: a lower bound."""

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
    spans: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for scans in needles:
        first: dict[tuple[int, str], float] = {}
        last: dict[tuple[int, str], float] = {}
        for moment, tracers in scans:
            held = dict.fromkeys([(each.serial, each.owner) for each in tracers], moment)
            first.update(dict.fromkeys(held.keys() - first.keys(), moment))
            last.update(held)
        for holding, since in first.items():
            spans[holding[1]].append((since, last[holding]))
    tenures = [
        Tenure(
            owner=owner,
            stamps=len(held_for),
            still_held=sum(until == now for _, until in held_for),
            median_seconds=statistics.median(until - since for since, until in held_for),
            longest_seconds=max(until - since for since, until in held_for),
        )
        for owner, held_for in spans.items()
    ]
    return sorted(tenures, key=lambda each: (-each.longest_seconds, -each.stamps, each.owner))
