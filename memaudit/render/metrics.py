"""A report in Prometheus's text format, for node-exporter's textfile collector."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from memaudit.history.known import known_in
from memaudit.history.timeline import time_of
from memaudit.ranges import total_size
from memaudit.render.report import Host, Report
from memaudit.result import Verdict
from memaudit.text import printable

_HELP = {
    "last_scan_timestamp_seconds": "When memory was last read.",
    "last_good_scan_timestamp_seconds": "When a scan last ended with no doubts; 0 if none has.",
    "verdict": "1 for the latest scan's verdict, 0 for the others.",
    "scan_duration_seconds": "How long the latest scan took.",
    "scanned_bytes": "Memory that the latest scan read.",
    "unread_bytes": "Memory in scope that the latest scan did not read.",
    "stamps_seeded": "Stamps that a run wrote into a channel.",
    "stamps_surviving": "Distinct stamps of a run and channel that are still in memory.",
    "oldest_stamp_age_seconds": "The age of the oldest surviving stamp; 0 if none survives.",
    "matches": "Occurrences of a secret or rule, by kind of owner.",
    "daily_exit_status": "The last daily job's status: 0 no news, 1 found, 2 error, 3 unproven.",
    "unacknowledged_findings": "Rule and secret findings that nobody has acknowledged.",
}


class Sample(NamedTuple):
    name: str
    value: float
    labels: dict[str, str]


def render_metrics(report: Report, more: Iterable[Sample] = ()) -> str:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for name, value, labels in [*(each for host in report.hosts for each in _samples(host)), *more]:
        if name not in gauges:
            gauges[name] = Gauge(name, _HELP[name], list(labels), "memaudit", registry=registry)
        gauges[name].labels(*map(printable, labels.values())).set(value)
    return generate_latest(registry).decode()


def _samples(host: Host) -> Iterator[Sample]:
    result, own = host.latest, {"host": host.name}
    good = [time_of(each).timestamp() for each in host.results if not each.doubts]
    yield Sample("last_scan_timestamp_seconds", time_of(result).timestamp(), own)
    yield Sample("last_good_scan_timestamp_seconds", max(good, default=0), own)
    for verdict in get_args(Verdict):
        yield Sample("verdict", verdict == result.verdict, own | {"verdict": verdict})
    yield Sample("scan_duration_seconds", result.seconds, own)
    yield Sample("scanned_bytes", result.coverage.scanned_bytes, own)
    yield Sample("unread_bytes", total_size(result.coverage.gaps), own)
    ages = [curve.age_seconds or 0 for curve in host.current_curves if curve.left]
    yield Sample("oldest_stamp_age_seconds", max(ages, default=0), own)
    for curve in host.current_curves:
        series = own | {"run": curve.run, "channel": curve.channel}
        yield Sample("stamps_surviving", curve.left, series)
        if curve.seeded:
            yield Sample("stamps_seeded", curve.seeded, series)
    matches: Counter[tuple[str, str]] = Counter()
    for known, count in known_in(result).items():
        matches[known.needle, known.kind] += count
    for (needle, kind), count in matches.items():
        yield Sample("matches", count, own | {"needle": needle, "owner_kind": kind})
