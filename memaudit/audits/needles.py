"""What a scan looks for, and the needles that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from memaudit import runs
from memaudit.audits.attribution import Attribution
from memaudit.result import Needle
from memaudit.scan.stamps import StampMatcher
from memaudit.scan.tally import FIRST_SECRET, Tally
from memaudit.scan.window import Matcher
from memaudit.stamp import Series


@dataclass(frozen=True, kw_only=True)
class Query:
    runs: Sequence[str] = ()
    """Count only these runs' stamps, and doubt the verdict unless they were delivered."""
    expected_runs: Sequence[str] = ()
    """List these runs even where none of their stamps is left."""
    owners: bool = True
    vmlinux: Path | None = None
    trace: bool = False
    """Fill in each stamp needle's `tracers`."""

    def matchers(self) -> list[Matcher]:
        return [StampMatcher(runs=self.runs, trace=self.trace)]

    def needle_name(self, needle: int) -> str:
        return _series_name(Series.from_key(needle))

    def needles(self, tally: Tally, attribution: Attribution) -> list[Needle]:
        found = [Series.from_key(key) for key in sorted(attribution.copies) if key < FIRST_SECRET]
        needles: dict[Series, Needle] = {}
        for run_id in dict.fromkeys([*self.runs, *self.expected_runs, *(s.run for s in found)]):
            if run := runs.find_run(run_id):
                for seeding in run.channels:
                    series = Series(run_id, seeding.channel)
                    needles[series] = _stamp_needle(series)
                    needles[series].seeded = seeding.stamps
                    needles[series].seeded_at = run.seeded_at
        for series in found:
            needle = needles.setdefault(series, _stamp_needle(series))
            needle.copies = attribution.copies[series.key]
            needle.distinct = len(tally.serials[series.key])
        for needle in needles.values():
            if needle.seeded:
                needle.survived = (needle.distinct or 0) / needle.seeded
        return list(needles.values())

    def doubts(self) -> list[str]:
        doubts = []
        for run_id in self.runs:
            run = runs.find_run(run_id)
            if run is None or not run.channels:
                doubts.append(f"this machine has no record that run {run_id} was ever seeded")
            else:
                doubts += [
                    f"nothing proves that run {run_id} reached its {each.channel} channel"
                    for each in run.channels
                    if each.proof is None
                ]
        return doubts


def _series_name(series: Series) -> str:
    return f"{series.run}/{series.channel}"


def _stamp_needle(series: Series) -> Needle:
    return Needle(
        name=_series_name(series), kind="stamp", run=series.run, channel=series.channel, distinct=0
    )
