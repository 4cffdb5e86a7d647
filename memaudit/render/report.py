"""Many results as one document: by host, in order, with what they show together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from memaudit.errors import MemauditError
from memaudit.files import read_text
from memaudit.history.movement import Movement, Tenure, follow
from memaudit.history.timeline import Curve, curves, host_of, in_order, reboots, time_of
from memaudit.history.trials import Trial
from memaudit.result import Result, Verdict, decide
from memaudit.units import MIB

_SAVED_FILE_LIMIT = 256 * MIB


class Host(msgspec.Struct, kw_only=True):
    name: str
    verdict: Verdict
    """Of its latest result."""
    stale: bool
    """Its latest result is too old to speak for the present."""
    reboots: list[datetime]
    """The time of the first scan after each."""
    curves: list[Curve]
    movements: list[Movement]
    tenures: list[Tenure]
    results: list[Result]
    """Oldest first."""

    @property
    def latest(self) -> Result:
        return self.results[-1]

    @property
    def current_curves(self) -> list[Curve]:
        """Those that the latest scan counted."""
        return [each for each in self.curves if each.points[-1].at == time_of(self.latest)]


class Report(msgspec.Struct, kw_only=True):
    """What `memaudit report` renders."""

    schema: Literal[1] = 1
    verdict: Verdict
    """The worst of the hosts' verdicts. A stale host rules out `clean`.

    With no scans at all, that of the latest retention trial.
    """
    generated_at: datetime
    hosts: list[Host]
    trials: list[Trial] = []
    """Retention trials, oldest first."""


def build_report(
    results: Iterable[Result],
    stale_after: float | None = None,
    now: datetime | None = None,
    trials: Sequence[Trial] = (),
) -> Report:
    now = now or datetime.now(UTC)
    by_host = defaultdict(list)
    for result in in_order(results):
        by_host[host_of(result)].append(result)
    hosts = []
    for name, own in sorted(by_host.items()):
        movements, tenures = follow(own)
        age = (now - time_of(own[-1])).total_seconds()
        hosts.append(
            Host(
                name=name,
                verdict=own[-1].verdict,
                stale=stale_after is not None and age > stale_after,
                reboots=reboots(own),
                curves=curves(own),
                movements=movements,
                tenures=tenures,
                results=own,
            )
        )
    doubtful = [host.name for host in hosts if host.stale or host.verdict == "inconclusive"]
    verdict = decide(any(host.verdict == "found" for host in hosts), doubtful)
    trials = sorted(trials, key=lambda trial: trial.armed_at)
    if trials and not hosts:
        verdict = trials[-1].verdict or "inconclusive"
    return Report(verdict=verdict, generated_at=now, hosts=hosts, trials=trials)


class _Envelope(msgspec.Struct):
    schema: int
    hosts: msgspec.Raw = msgspec.Raw()
    armed_at: str | None = None


def load_saved(path: Path) -> list[Result | Trial]:
    """The results and trials in a file from `--json`, or from `report --format json`."""
    text = read_text(path, _SAVED_FILE_LIMIT)
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if envelope.schema > 1:
            raise MemauditError(f"{path} comes from a later release: upgrade memaudit")
        if envelope.armed_at:
            return [msgspec.json.decode(text, type=Trial)]
        if not envelope.hosts:
            return [msgspec.json.decode(text, type=Result)]
        report = msgspec.json.decode(text, type=Report)
    except (msgspec.DecodeError, RecursionError) as error:
        raise MemauditError(f"{path} is not a result ({error}): save one with --json") from None
    return [*(result for host in report.hosts for result in host.results), *report.trials]
