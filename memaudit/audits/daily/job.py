"""The daily job: scan this machine, record the result, and say what is news."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from memaudit import runs
from memaudit.audits.daily import news, upkeep
from memaudit.audits.daily.gentle import rate_limiter
from memaudit.audits.daily.settings import Settings
from memaudit.audits.live import scan_machine
from memaudit.audits.needles import Query
from memaudit.errors import MemauditError, explain
from memaudit.history import store
from memaudit.history.known import known_in
from memaudit.history.trim import trim
from memaudit.render.saving import save
from memaudit.result import Result
from memaudit.scanner.secrets.reading import Secrets
from memaudit.units import parse_size


class Outcome(msgspec.Struct, kw_only=True):
    result: Result | None = None
    findings: list[str] = []
    unacknowledged: int = 0
    failures: list[str] = []

    @property
    def doubts(self) -> list[str]:
        return self.result.doubts if self.result else []

    @property
    def lines(self) -> list[str]:
        return [*self.findings, *self.failures, *(f"Inconclusive: {each}" for each in self.doubts)]

    @property
    def status(self) -> int:
        return 1 if self.findings else 2 if self.failures else 3 if self.doubts else 0

    @contextmanager
    def attempt(self, action: str) -> Iterator[None]:
        """A step that fails is news, and must not hide the news of the others."""
        try:
            yield
        except (MemauditError, OSError) as error:
            self.failures.append(f"Could not {action}: {explain(error)}")


def run_daily(settings: Settings) -> Outcome:
    outcome = Outcome()
    with outcome.attempt("scan"):
        outcome.result = _scan(settings)
    if outcome.result:
        review(outcome, outcome.result, settings)
    with outcome.attempt("keep an image"):
        upkeep.keep_image(settings)
    with outcome.attempt("seed"):
        upkeep.seed_if_due(settings)
    if settings.metrics_file:
        with outcome.attempt("write the metrics"):
            _write_metrics(outcome, Path(settings.metrics_file))
    return outcome


def _scan(settings: Settings) -> Result:
    with Secrets() as secrets:
        query = Query(
            expected_runs=[run.run for run in runs.all_runs()],
            secrets=secrets.read_file(Path(settings.secrets)) if settings.secrets else None,
            rules=settings.rules,
            trace=True,
        )
        pace = rate_limiter(parse_size(settings.rate_limit))
        return scan_machine(query, settings.via, progress=pace)


def review(outcome: Outcome, result: Result, settings: Settings) -> None:
    """Record a scan, and add its news to `outcome`."""
    outcome.findings += news.old_stamp_lines(result, settings.seconds("max_age"))
    new = known_in(result)
    with outcome.attempt("compare with earlier scans"):
        new = news.unacknowledged(result, settings)
        result.add_doubts(_delivery_doubts(result))
    outcome.findings += news.finding_lines(new)
    outcome.unacknowledged = len(new)
    with outcome.attempt("record the scan"):
        store.record(result)
    if settings.result_file:
        with outcome.attempt("save the result"):
            save(Path(settings.result_file), msgspec.json.encode(trim(result)).decode())


def _delivery_doubts(result: Result) -> list[str]:
    """Stamps that some scan has seen did arrive, whatever their seeder could prove."""
    seen = store.series_ever_seen() | {each.name for each in result.needles if each.found}
    return [
        f"nothing proves that run {run.run} reached its {each.channel} channel: "
        f"drop it with `memaudit runs forget {run.run}`"
        for run in runs.all_runs()
        for each in run.channels
        if each.proof is None and f"{run.run}/{each.channel}" not in seen
    ]


def _write_metrics(outcome: Outcome, path: Path) -> None:
    from memaudit.render.metrics import Sample, render_metrics
    from memaudit.render.report import build_report

    host = socket.gethostname()
    results = store.load_latest(host)
    own = {"host": host}
    samples = [Sample("daily_exit_status", outcome.status, own)]
    if outcome.result:
        samples.append(Sample("unacknowledged_findings", outcome.unacknowledged, own))
    if not results:
        samples.append(Sample("last_good_scan_timestamp_seconds", 0, own))
    save(path, render_metrics(build_report(results), samples), public=True)
