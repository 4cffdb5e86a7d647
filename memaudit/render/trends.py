"""A report for a terminal: a host's curves as sparklines, or a line for each host of a fleet."""

import math
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from memaudit.history.timeline import Curve, time_of
from memaudit.render import words
from memaudit.render.charts import log_shares
from memaudit.render.holders import holders
from memaudit.render.report import Host, Report
from memaudit.render.retention import show_trials
from memaudit.render.terminal import VERDICT_STYLES, percent, plain, show, summary, table
from memaudit.text import counted
from memaudit.units import format_duration

_LEVELS = "_▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 16
_OWNERS_SHOWN = 8


def show_report(report: Report) -> None:
    if report.trials:
        show_trials(report.trials)
    if not report.hosts:
        return
    if len(report.hosts) > 1:
        show(_fleet_table(report), _verdict(report, words.fleet_summary(report)))
        return
    host = report.hosts[0]
    doubts = host.latest.doubts + ["the last scan is stale"] * host.stale
    outside = ", ".join(host.latest.coverage.outside)
    show(
        *host_parts(host),
        _verdict(report, summary(host.latest)),
        *(plain(f"  - {doubt}", "yellow") for doubt in doubts),
        *([plain(f"Outside this scope: {outside}.", "dim")] if outside else []),
    )


def sparkline(counts: Sequence[int]) -> str:
    """On a log scale, with `_` for none. A long series is sampled evenly, with both its ends."""
    if len(counts) > _SPARK_WIDTH:
        last = len(counts) - 1
        counts = [counts[step * last // (_SPARK_WIDTH - 1)] for step in range(_SPARK_WIDTH)]
    shares = log_shares(counts, max(counts, default=0))
    return "".join(_LEVELS[math.ceil(share * (len(_LEVELS) - 1))] for share in shares)


def host_parts(host: Host) -> Iterator[RenderableType]:
    scans, boots = counted(len(host.results), "scan"), counted(len(host.reboots), "reboot")
    yield plain(f"{host.name}: {scans}, {boots}, last at {words.format_time(time_of(host.latest))}")
    if host.curves:
        headings = "Run", "Channel", ">Age", ">Left", ">Survived", "Trend (log)", "Half-life"
        yield table(headings, map(_curve_row, host.curves))
    if ranked := holders([host.latest])[:_OWNERS_SHOWN]:
        rows = (
            (each.label, each.count, ", ".join(sorted(each.sensitive)) or None, each.advice)
            for each in ranked
        )
        yield table(("Held by", ">Traces", "Secrets and rules", "To clear it"), rows)


def _curve_row(curve: Curve) -> tuple[object, ...]:
    age = None if curve.age_seconds is None else format_duration(max(curve.age_seconds, 0))
    trend = sparkline([each.distinct for each in curve.points if each.complete])
    half_life = curve.half_life_seconds and format_duration(curve.half_life_seconds)
    return curve.run, curve.channel, age, curve.left, percent(curve.survived), trend, half_life


def _fleet_table(report: Report) -> RenderableType:
    rows = (
        (
            host.name,
            plain(host.verdict + " (stale)" * host.stale, VERDICT_STYLES[host.verdict]),
            words.format_time(time_of(host.latest)),
            words.stamps_left(host.latest),
            words.matches(host.latest),
            sparkline([words.stamps_left(each) for each in host.results]),
        )
        for host in report.hosts
    )
    return table(("Host", "Verdict", "Last scan", ">Stamps left", ">Matches", "Trend (log)"), rows)


def _verdict(report: Report, sentence: str) -> Text:
    verdict = plain(report.verdict.upper(), VERDICT_STYLES[report.verdict])
    return Text.assemble(verdict, " ", plain(sentence))
