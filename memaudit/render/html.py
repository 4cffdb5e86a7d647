"""Results as one self-contained page: a host's own, or a fleet's."""

import heapq
from collections.abc import Sequence
from pathlib import Path

from memaudit.history.timeline import time_of
from memaudit.history.trim import stamp_names, telling_findings
from memaudit.ranges import total_size
from memaudit.render import figures, words
from memaudit.render.holders import first_steps, holders
from memaudit.render.page import render_template
from memaudit.render.report import Host, Report, build_report
from memaudit.render.retention_page import TrialFigures, render_trials
from memaudit.render.saving import save
from memaudit.render.terminal import summary
from memaudit.result import OwnerTotal, Result

_FINDINGS_SHOWN = 2000


def write_page(results: Sequence[Result], path: Path) -> None:
    save(path, render_html(build_report(results)))


def render_html(report: Report) -> str:
    if not report.hosts:
        return render_trials(report.trials)
    return _host_page(report, report.hosts[0]) if len(report.hosts) == 1 else _fleet_page(report)


def _host_page(report: Report, host: Host) -> str:
    result = host.latest
    ranked = holders([result])
    stamps = stamp_names(result)
    return render_template(
        "host.html",
        report=report,
        retention=TrialFigures(report.trials),
        host=host,
        result=result,
        words=words,
        time_of=time_of,
        summary=summary(result),
        unread=total_size(result.coverage.gaps),
        holders=ranked,
        steps=first_steps(ranked),
        panels=figures.survival_panels(host),
        owners_chart=figures.owners_chart(host),
        movements={each.needle: each for each in host.movements},
        memory=figures.memory_figure(result),
        map_columns=figures.MAP_COLUMNS,
        stamps=stamps,
        findings=telling_findings(result, _FINDINGS_SHOWN),
    )


def _fleet_page(report: Report) -> str:
    hosts = sorted(report.hosts, key=_urgency)
    ranked = holders((host.latest for host in hosts), across_hosts=True)
    return render_template(
        "fleet.html",
        report=report,
        retention=TrialFigures(report.trials),
        hosts=hosts,
        words=words,
        time_of=time_of,
        holders=ranked,
        steps=first_steps(ranked),
        findings=_fleet_findings(hosts),
        findings_total=sum(len(host.latest.owners) for host in hosts),
        outside=sorted({each for host in hosts for each in host.latest.coverage.outside}),
    )


def _urgency(host: Host) -> tuple[int, bool, bool, int]:
    latest = host.latest
    return -words.matches(latest), not host.stale, not latest.doubts, -words.stamps_left(latest)


def _fleet_findings(hosts: list[Host]) -> list[tuple[bool, str, OwnerTotal]]:
    """Whether it is a secret or a rule, the host, and the owner's total."""
    rows = []
    for host in hosts:
        stamps = stamp_names(host.latest)
        rows += [(each.needle not in stamps, host.name, each) for each in host.latest.owners]
    return heapq.nlargest(_FINDINGS_SHOWN, rows, key=lambda row: (row[0], row[2].count))
