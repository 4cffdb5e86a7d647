"""A study as one self-contained page."""

from collections.abc import Iterator
from typing import NamedTuple

from memaudit.render.charts import Chart, colour, linear_axis, log_axis
from memaudit.render.page import render_template
from memaudit.render.study import Findings, Measurement
from memaudit.units import format_duration, parse_duration


class Panel(NamedTuple):
    title: str
    chart: Chart
    legend: list[tuple[str, str]]


def render_study(findings: Findings) -> str:
    values = (each.value or 0 for trial in findings.trials for each in trial.rows.values())
    panels = list(_curves(findings)) if findings.study == "lifetime" else []
    return render_template("study.html", findings=findings, largest=max(values) or 1, panels=panels)


def _curves(findings: Findings) -> Iterator[Panel]:
    """For each setting, a line for each owner. The rows are moments."""
    series = {setting: _moments(findings, setting) for setting in findings.settings}
    measured = [each for moments in series.values() for each in moments.values()]
    owners = list(dict.fromkeys(owner for each in measured for owner in each.owners))
    end = max(map(parse_duration, findings.rows))
    across = linear_axis(0, end, {end * n / 4: format_duration(end * n / 4) for n in range(5)})
    up = log_axis(0, max((each.value or 0 for each in measured), default=0))
    for setting, moments in series.items():
        panel = Panel(setting, Chart(f"Stamps against time under {setting}", across, up), [])
        for number, owner in enumerate(owners):
            points = [(time, each.owners.get(owner, 0)) for time, each in moments.items()]
            style = colour(number)
            panel.chart.add_line(points, style, owner)
            panel.legend.append((style, owner))
            for point in points:
                panel.chart.add_dot(point, style, f"{owner}: {point[1]:,}")
        yield panel


def _moments(findings: Findings, setting: str) -> dict[float, Measurement]:
    typical = {parse_duration(row): findings.typical(row, setting) for row in findings.rows}
    return {time: each for time, each in typical.items() if each}
