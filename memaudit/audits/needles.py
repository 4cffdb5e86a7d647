"""What a scan looks for, and the needles that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from memaudit import runs
from memaudit.audits.attribution import Attribution
from memaudit.result import Needle, NeedleKind
from memaudit.scanner.decayed.matcher import DecayedMatcher
from memaudit.scanner.stamps import StampMatcher
from memaudit.scanner.tally import FIRST_RULE, FIRST_SECRET, Tally
from memaudit.scanner.window import Matcher
from memaudit.stamp import Series

if TYPE_CHECKING:
    from memaudit.scanner.secrets.matcher import SecretMatcher
    from memaudit.scanner.secrets.reading import Secrets


@dataclass(frozen=True, kw_only=True)
class Query:
    runs: Sequence[str] = ()
    """Count only these runs' stamps, and doubt the verdict unless they were delivered."""
    expected_runs: Sequence[str] = ()
    """List these runs even where none of their stamps is left."""
    secrets: "Secrets | None" = None
    rules: Sequence[str] = ()
    """Files, folders and packs."""
    decayed: bool = False
    """Also recognise stamps whose bits have flipped."""
    owners: bool = True
    vmlinux: Path | None = None
    reveal: bool = False
    trace: bool = False
    """Fill in each stamp needle's `tracers`."""


class Needles:
    """A query, compiled."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self.stamps = StampMatcher(runs=query.runs, trace=query.trace)
        self.secrets: SecretMatcher | None = None
        self.matchers: list[Matcher] = [self.stamps]
        self._named: dict[int, tuple[str, NeedleKind]] = {}
        self.notes: list[str] = []
        if query.decayed:
            self.matchers.append(DecayedMatcher(query.runs))
        if query.secrets and query.secrets.items:
            from memaudit.scanner.secrets import matcher

            self.secrets = matcher.SecretMatcher(query.secrets)
            self.matchers.append(self.secrets)
            for number, secret in enumerate(query.secrets.items, FIRST_SECRET):
                self._named[number] = secret.name, "secret"
        if query.rules:
            from memaudit.scanner.rules import RuleMatcher

            rules = RuleMatcher(query.rules)
            self.matchers.append(rules)
            self.notes += rules.notes
            for number, name in enumerate(rules.names, FIRST_RULE):
                self._named[number] = name, "rule"

    def name(self, number: int) -> str:
        if number in self._named:
            return self._named[number][0]
        return _stamp_name(number)

    def number(self, name: str) -> int:
        return self._numbers.get(name) or Series(*name.split("/")).key

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, (name, _) in self._named.items()}

    @property
    def has_others(self) -> bool:
        """Whether it looks for more than stamps."""
        return bool(self._named)

    def report(self, tally: Tally, attribution: Attribution) -> list[Needle]:
        copies, fragments = attribution.copies, attribution.fragments
        return self._stamp_needles(tally, attribution) + [
            Needle(name=name, kind=kind, copies=copies[number], fragments=fragments[number])
            for number, (name, kind) in self._named.items()
        ]

    def _stamp_needles(self, tally: Tally, attribution: Attribution) -> list[Needle]:
        query = self._query
        keys = sorted({*attribution.copies, *attribution.fragments})
        found = [Series.from_key(key) for key in keys if key < FIRST_SECRET]
        needles: dict[Series, Needle] = {}
        for run_id in dict.fromkeys(
            [*(query.runs or query.expected_runs), *(s.run for s in found)]
        ):
            if run := runs.find_run(run_id):
                for seeding in run.channels:
                    series = Series(run_id, seeding.channel)
                    needle = needles[series] = _stamp_needle(series)
                    needle.seeded, needle.seeded_at = seeding.stamps, run.seeded_at
        for series in found:
            needle = needles.setdefault(series, _stamp_needle(series))
            needle.copies = attribution.copies[series.key]
            needle.fragments = attribution.fragments[series.key]
            needle.distinct = len(tally.serials[series.key])
        for series, needle in needles.items():
            if query.decayed:
                _add_decay(needle, series.key, tally)
            if needle.seeded:
                needle.survived = (needle.distinct or 0) / needle.seeded
        return list(needles.values())

    def doubts(self) -> list[str]:
        if self._query.decayed and not (self._query.runs or runs.all_runs()):
            return ["no run is recorded here, so nothing says that there were stamps to decay"]
        return [doubt for run_id in self._query.runs for doubt in delivery_doubts(run_id)]


def delivery_doubts(run_id: str) -> list[str]:
    run = runs.find_run(run_id)
    if run is None or not run.channels:
        return [f"this machine has no record that run {run_id} was ever seeded"]
    return [
        f"nothing proves that run {run_id} reached its {each.channel} channel"
        for each in run.channels
        if each.proof is None
    ]


def _add_decay(needle: Needle, key: int, tally: Tally) -> None:
    needle.recovered = tally.recovered[key].union_cardinality(tally.serials[key])
    if tally.bits_compared[key]:
        needle.bit_error_rate = tally.bits_flipped[key] / tally.bits_compared[key]
    elif needle.copies:
        needle.bit_error_rate = 0.0


@lru_cache
def _stamp_name(key: int) -> str:
    return "/".join(Series.from_key(key))


def _stamp_needle(series: Series) -> Needle:
    name = _stamp_name(series.key)
    return Needle(name=name, kind="stamp", run=series.run, channel=series.channel, distinct=0)
