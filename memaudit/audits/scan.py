"""The main job: read sources once, name the owners of what is there, and give a verdict."""

import time
from collections.abc import Sequence

import numpy as np

from memaudit.audits.attribution import Attribution, DensityMap, hit_ends
from memaudit.audits.needles import Query
from memaudit.audits.ownership import NoteMatcher, find_owners
from memaudit.images.extents import UNPLACED
from memaudit.images.source import Source
from memaudit.owners.holdings import OwnerFinder
from memaudit.progress import Progress, silent
from memaudit.ranges import Gap, merge_gaps, total_size
from memaudit.result import UNKNOWN_OWNER, Coverage, Result, Tracer, decide
from memaudit.scan.engine import Scanner
from memaudit.scan.store import HitStore
from memaudit.scan.tally import Tally
from memaudit.units import format_size


class Audit:
    """Make it before the event under audit: its memory is then in place and disturbs nothing."""

    def __init__(self, query: Query, *, live: bool = False) -> None:
        self._query = query
        self._scanner = Scanner([*query.matchers(), NoteMatcher()], live=live)

    def run(self, sources: Sequence[Source], progress: Progress = silent) -> Result:
        """One result for all the sources. The first is the main one; others are such as swap."""
        began = time.monotonic()
        # Read everything first: naming owners takes memory, and memory holds the evidence.
        passes = self._read(sources, progress)
        main = sources[0]
        top = max((each.end for each in main.ranges if each.end < UNPLACED), default=0)
        density = DensityMap(top) if main.address_space == "physical" else None
        attribution = Attribution(self._query.needle_name)
        total = Tally()
        tracers: dict[str, list[Tracer]] = {}
        for source, (tally, store) in zip(sources, passes, strict=True):
            finder = find_owners(source, tally, self._query, has_hits=not store.empty)
            for hits in store.drain():
                holdings = finder.holdings(hits["address"].copy(), hit_ends(hits))
                attribution.add(hits, holdings, UNKNOWN_OWNER)
                if density and source is main:
                    density.add(hits)
            for needle, sample in tally.tracers.items():
                name = self._query.needle_name(needle)
                tracers.setdefault(name, []).extend(_name_tracers(sample, finder))
            source.notes += finder.notes
            total.add(tally)

        needles = self._query.needles(total, attribution)
        for each in needles:
            each.tracers = tracers.get(each.name, [])
        gaps = merge_gaps([*total.gaps, *(gap for source in sources for gap in source.gaps)])
        doubts = [doubt for source in sources for doubt in source.doubts]
        doubts += _coverage_doubts(gaps, total.scanned_bytes) + self._query.doubts()
        return Result(
            verdict=decide(any(each.found for each in needles), doubts),
            doubts=list(dict.fromkeys(doubts)),
            notes=list(dict.fromkeys(note for source in sources for note in source.notes)),
            seconds=round(time.monotonic() - began, 3),
            origin=main.origin,
            coverage=Coverage(
                scope=" and ".join(source.scope for source in sources),
                outside=main.outside,
                address_space=main.address_space,
                scanned_bytes=total.scanned_bytes,
                ranges=main.ranges,
                gaps=gaps,
            ),
            needles=needles,
            owners=attribution.owner_totals(),
            memory_map=density.finish() if density else None,
            truncated=attribution.truncated,
            findings=attribution.findings,
        )

    def _read(self, sources: Sequence[Source], progress: Progress) -> list[tuple[Tally, HitStore]]:
        expected = sum(source.expected_size or 0 for source in sources) or None
        done = 0
        passes = []
        for source in sources:
            tally, store = Tally(), HitStore()
            for part in self._scanner.scan(source):
                while part.hits:
                    store.add(part.hits.pop())
                tally.add(part)
                done += part.scanned_bytes
                progress(done, expected)
            source.finish()
            passes.append((tally, store))
        return passes


def _coverage_doubts(gaps: list[Gap], scanned_bytes: int) -> list[str]:
    doubts = [
        f"{format_size(total_size(gap for gap in gaps if gap.reason == reason))} not read: {reason}"
        for reason in dict.fromkeys(gap.reason for gap in gaps)
    ]
    return doubts if scanned_bytes else [*doubts, "there was no memory to read"]


def _name_tracers(sample: np.ndarray, finder: OwnerFinder) -> list[Tracer]:
    sample = np.sort(sample, order="address")
    addresses = sample["address"].copy()
    holdings = finder.holdings(addresses, addresses + np.uint64(1))
    tracers = []
    for _, serial, address in sample.tolist():
        index = int(np.searchsorted(holdings.ends, np.uint64(address), "right"))
        held = index < len(holdings.starts) and holdings.starts[index] <= address
        owner = holdings.owners[holdings.rows[index]] if held else UNKNOWN_OWNER
        tracers.append(Tracer(serial, address, owner.label))
    return tracers
