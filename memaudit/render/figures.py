"""The figures of one host's page: survival, owners over time, and the map of memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from memaudit.history.timeline import Curve, Point, time_of
from memaudit.history.trim import stamp_names
from memaudit.ranges import Range, merge
from memaudit.render.charts import Chart, colour, log_axis, log_shares, share_axis, time_axis
from memaudit.render.report import Host
from memaudit.render.words import KIND_NAMES, format_time
from memaudit.result import OwnerKind, Result
from memaudit.text import counted
from memaudit.units import format_size

MAP_COLUMNS = 64
_MAP_CELLS_LIMIT = 16 * MAP_COLUMNS
_HEAT_LEVELS = 5
_MOST_DOTS = 60


class Panel(NamedTuple):
    channel: str
    newest: Curve
    runs: int
    chart: Chart


def survival_panels(host: Host) -> list[Panel]:
    """A chart for each channel, all on the same axes, with a line for each run."""
    if len(host.results) < 2 or not host.curves:
        return []
    by_channel = defaultdict(list)
    for curve in host.curves:
        by_channel[curve.channel].append(curve)
    counts = [each.distinct for curve in host.curves for each in curve.points]
    axes = time_axis(*_span(host)), log_axis(min(counts), max(counts))
    panels = []
    for number, (channel, curves) in enumerate(by_channel.items()):
        chart = Chart(f"Distinct {channel} stamps over time", *axes)
        style = colour(number)
        for curve in curves[:-1]:
            _draw_line(chart, curve, _until_gone(curve.points), f"{style} faint")
        _draw_line(chart, curves[-1], curves[-1].points, style)
        _draw_dots(chart, curves[-1].points, style, all_of_them=len(host.results) <= _MOST_DOTS)
        _mark_reboots(chart, host)
        panels.append(Panel(channel, curves[-1], len(curves), chart))
    return panels


def _until_gone(points: list[Point]) -> list[Point]:
    last_alive = max((index for index, each in enumerate(points) if each.distinct), default=-1)
    return points[: last_alive + 2]


def _draw_line(chart: Chart, curve: Curve, points: list[Point], style: str) -> None:
    # An incomplete scan gives only a lower bound, which must not bend the line.
    if line := [(each.at.timestamp(), each.distinct) for each in points if each.complete]:
        chart.add_line(line, style, f"Run {curve.run}")


def _draw_dots(chart: Chart, points: list[Point], solid: str, *, all_of_them: bool) -> None:
    for each in points:
        if all_of_them or each is points[-1] or not each.complete:
            bound, style = ("", solid) if each.complete else ("at least ", f"{solid} hollow")
            title = f"{format_time(each.at)}: {bound}{counted(each.distinct, 'stamp')}"
            chart.add_dot((each.at.timestamp(), each.distinct), style, title)


def _span(host: Host) -> tuple[float, float]:
    return time_of(host.results[0]).timestamp(), time_of(host.latest).timestamp()


def _mark_reboots(chart: Chart, host: Host) -> None:
    """Halfway between the scans on either side: the moment itself is not known."""
    after = set(host.reboots)
    for earlier, later in pairwise(map(time_of, host.results)):
        if later in after:
            chart.add_mark((earlier.timestamp() + later.timestamp()) / 2, "reboot")


def owners_chart(host: Host) -> tuple[Chart, list[OwnerKind]] | None:
    """Each kind of owner's share of the surviving stamps, as a column for each scan."""
    scans = [_stamps_by_kind(result) for result in host.results]
    kinds = [kind for kind in KIND_NAMES if any(kind in scan for scan in scans)]
    if len(scans) < 2 or kinds in ([], ["unknown"]):
        return None
    times = [time_of(result).timestamp() for result in host.results]
    edges = [times[0], *((left + right) / 2 for left, right in pairwise(times)), times[-1]]
    chart = Chart("Owners of the surviving stamps over time", time_axis(*_span(host)), share_axis())
    floor = [0.0] * len(scans)
    for kind in kinds:
        roof = [
            low + scan[kind] / (scan.total() or 1) for low, scan in zip(floor, scans, strict=True)
        ]
        outline = [*_steps(edges, roof), *reversed(_steps(edges, floor))]
        chart.add_area(outline, f"k-{kind}", KIND_NAMES[kind])
        floor = roof
    _mark_reboots(chart, host)
    return chart, kinds


def _stamps_by_kind(result: Result) -> Counter[OwnerKind]:
    stamps = stamp_names(result)
    counts: Counter[OwnerKind] = Counter()
    for owner in result.owners:
        if owner.needle in stamps:
            counts[owner.kind] += owner.count
    return counts


def _steps(edges: list[float], heights: list[float]) -> list[tuple[float, float]]:
    return [(x, y) for sides, y in zip(pairwise(edges), heights, strict=True) for x in sides]


class Cell(NamedTuple):
    row: int
    column: int
    style: str
    title: str


class MapFigure(NamedTuple):
    cell_size: int
    rows: list[str]
    cells: list[Cell]
    fullest: int


def memory_figure(result: Result) -> MapFigure | None:
    if result.memory_map is None or result.memory_map.cell_size <= 0:
        return None
    size = result.memory_map.cell_size
    counts = {cell.address // size: cell.count for cell in result.memory_map.cells}
    fullest = max(counts.values(), default=0)
    heat = dict(zip(counts, log_shares(list(counts.values()), fullest), strict=True))
    unread = _cells_touched(result.coverage.gaps, size)
    touched = {*counts, *unread, *_cells_touched(result.coverage.ranges, size)}
    indices = sorted(index for index in touched if 0 <= index < _MAP_CELLS_LIMIT)
    # Rows that lie wholly in a hole are left out.
    rows = sorted({index // MAP_COLUMNS for index in indices})
    cells = []
    for index in indices:
        style = f"heat{math.ceil(heat.get(index, 0) * _HEAT_LEVELS)}"
        title = f"{index * size:#x}: {counted(counts.get(index, 0), 'trace')}"
        if index in unread:
            style, title = f"{style} unread", f"{title}, not all read"
        cells.append(Cell(rows.index(index // MAP_COLUMNS), index % MAP_COLUMNS, style, title))
    labels = [format_size(row * MAP_COLUMNS * size) for row in rows]
    return MapFigure(size, labels, cells, fullest) if cells else None


def _cells_touched(ranges: Iterable[Range], size: int) -> set[int]:
    return {
        index
        for each in merge(ranges)
        for index in range(max(each.start // size, 0), min(-(-each.end // size), _MAP_CELLS_LIMIT))
    }
