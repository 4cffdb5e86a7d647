"""Turn readings into a result."""

import time
from collections.abc import Iterator

import numpy as np

from memaudit.audits import disclosure
from memaudit.audits.attribution import Attribution, DensityMap, hit_ends, overlapping
from memaudit.audits.needles import Needles, Query
from memaudit.audits.ownership import find_owners
from memaudit.audits.reading import Reading
from memaudit.images.extents import UNPLACED
from memaudit.images.source import Source, gap_doubts
from memaudit.kernel.completeness import judge_completeness
from memaudit.owners.holdings import OwnerFinder
from memaudit.owners.ranged import RangedOwners
from memaudit.ranges import merge_gaps
from memaudit.result import UNKNOWN_OWNER, Command, Coverage, Finding, Result, Tracer, decide
from memaudit.scanner.tally import FORMS, Hits, Tally

# A dump holds this too, which would stretch a small guest's map to 4 GiB.
_FIRMWARE_ROM = range(0xFF000000, 1 << 32)


class Conclusion:
    """The first source added is the main one: the result takes its origin and its map."""

    def __init__(self, query: Query, needles: Needles) -> None:
        self._query, self._needles = query, needles
        self._began = time.monotonic()
        self.sources: list[Source] = []
        self._tally = Tally()
        self._attribution = Attribution(needles.name)
        self._density: DensityMap | None = None
        self._tracers: dict[str, list[Tracer]] = {}
        self.doubts: list[str] = []
        self.notes = list(needles.notes)

    def add(self, reading: Reading) -> list[Finding]:
        """The source must still be open. Returns the findings that are listed for it."""
        listed_before = len(self._attribution.findings)
        source = reading.source
        density = None
        if not self.sources and source.address_space == "physical":
            density = self._density = DensityMap(_top_of_ram(source))
        self.sources.append(source)
        finder = find_owners(reading, self._query)
        for hits in filter(len, self._batches(reading, finder)):
            holdings = finder.holdings(hits["address"].copy(), hit_ends(hits))
            findings = self._attribution.add(hits, holdings)
            if density:
                density.add(hits)
            if self._query.reveal:
                stamp_forms = FORMS[: FORMS.index("utf-8")]
                disclosure.reveal((f for f in findings if f.form not in stamp_forms), source)
        for needle, sample in reading.tally.tracers.items():
            self._tracers.setdefault(self._needles.name(needle), []).extend(_trace(sample, finder))
        self._tally.add(reading.tally)
        judge_completeness(source, reading.tally.note_pages)
        self.doubts += source.doubts
        self.notes += source.notes + finder.notes
        return self._attribution.findings[listed_before:]

    def _batches(self, reading: Reading, finder: OwnerFinder) -> Iterator[Hits]:
        tally = reading.tally
        if not (self._needles.secrets and tally.edge_pieces):
            yield from reading.hits.drain()
            return
        from memaudit.audits.joining import join_pages

        if tally.note_pages and isinstance(finder, RangedOwners):
            self.doubts.append(
                "half a secret lies at the edge of a page, and only owners could find the rest"
            )
        wholes, parts = join_pages(reading, self._needles.secrets.patterns, finder)
        yield np.sort(wholes, order="address")
        for hits in reading.hits.drain():
            yield hits[hits["whole"] | ~overlapping(hits, parts)]

    def result(self, scope: str | None = None, command: Command | None = None) -> Result:
        main, tally, attribution = self.sources[0], self._tally, self._attribution
        needles = self._needles.report(tally, attribution)
        for each in needles:
            each.tracers = self._tracers.get(each.name, [])
        gaps = merge_gaps([*tally.gaps, *(gap for source in self.sources for gap in source.gaps)])
        empty = [] if tally.scanned_bytes else ["there was no memory to read"]
        doubts = self.doubts + gap_doubts(gaps) + empty + self._needles.doubts()
        result = Result(
            verdict=decide(any(each.found for each in needles), doubts),
            doubts=list(dict.fromkeys(doubts)),
            notes=list(dict.fromkeys(self.notes)),
            seconds=round(time.monotonic() - self._began, 3),
            origin=main.origin,
            command=command,
            coverage=Coverage(
                scope=scope or " and ".join(source.scope for source in self.sources),
                outside=main.outside,
                address_space=main.address_space,
                scanned_bytes=tally.scanned_bytes,
                ranges=main.ranges,
                gaps=gaps,
            ),
            needles=needles,
            owners=attribution.owner_totals(),
            memory_map=self._density.finish() if self._density else None,
            truncated=attribution.truncated,
            findings=attribution.findings,
        )
        # A traced scan is one for the history, which holds no secret.
        if self._needles.secrets and (self._query.trace or not self._query.reveal):
            disclosure.redact(result, self._needles.secrets)
        return result


def _top_of_ram(source: Source) -> int:
    ram = (each for each in source.ranges if each.start not in _FIRMWARE_ROM)
    return max((each.end for each in ram if each.end < UNPLACED), default=0)


def _trace(sample: np.ndarray, finder: OwnerFinder) -> Iterator[Tracer]:
    sample = np.sort(sample, order="address")
    addresses = sample["address"].copy()
    holdings = finder.holdings(addresses, addresses + np.uint64(1))
    indices = np.searchsorted(holdings.ends, addresses, "right").tolist()
    for (_, serial, address), index in zip(sample.tolist(), indices, strict=True):
        held = index < len(holdings.starts) and holdings.starts[index] <= address
        owner = holdings.owners[holdings.rows[index]] if held else UNKNOWN_OWNER
        yield Tracer(serial, address, owner.label)
