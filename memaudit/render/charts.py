"""The geometry of charts. The macros in reports/charts.html turn it into SVG.

Positions are percentages of the plot, so a chart fills any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

Pair = tuple[float, float]

_HOUR, _DAY = 3600, 86400
_TIME_STEPS = (
    1, 2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, _HOUR, 2 * _HOUR, 3 * _HOUR, 6 * _HOUR,
    12 * _HOUR, _DAY, 2 * _DAY, 4 * _DAY, 7 * _DAY, 14 * _DAY, 28 * _DAY, 56 * _DAY, 91 * _DAY,
)  # fmt: skip
_MOST_TICKS = 5
_COLOURS = 8
# The part of a log axis that lies below 1, with zero at its foot.
_ZERO_BAND = 0.12


class Tick(NamedTuple):
    at: float
    label: str


class Axis(NamedTuple):
    share: Callable[[float], float]
    """How far along the axis a value lies, from 0 to 1."""
    labels: dict[float, str]


class Shape(NamedTuple):
    path: str
    style: str
    title: str


class Dot(NamedTuple):
    x: float
    y: float
    style: str
    title: str


@dataclass
class Chart:
    """`style` arguments are CSS classes, such as a `colour`."""

    description: str
    x: Axis
    y: Axis
    shapes: list[Shape] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    marks: list[Tick] = field(default_factory=list)

    @property
    def x_ticks(self) -> list[Tick]:
        return [Tick(self._across(value), label) for value, label in self.x.labels.items()]

    @property
    def y_ticks(self) -> list[Tick]:
        return [Tick(self._down(value), label) for value, label in self.y.labels.items()]

    def add_line(self, points: Iterable[Pair], style: str, title: str = "") -> None:
        self.shapes.append(Shape(self._path(points), f"line {style}", title))

    def add_area(self, outline: Iterable[Pair], style: str, title: str = "") -> None:
        self.shapes.append(Shape(self._path(outline) + "Z", f"area {style}", title))

    def add_dot(self, point: Pair, style: str, title: str = "") -> None:
        self.dots.append(Dot(self._across(point[0]), self._down(point[1]), style, title))

    def add_mark(self, x: float, label: str) -> None:
        """A labelled vertical line."""
        self.marks.append(Tick(self._across(x), label))

    def _across(self, value: float) -> float:
        return round(100 * self.x.share(value), 2)

    def _down(self, value: float) -> float:
        return round(100 - 100 * self.y.share(value), 2)

    def _path(self, points: Iterable[Pair]) -> str:
        across, up = self.x.share, self.y.share
        return "M" + " ".join(f"{100 * across(x):.2f},{100 - 100 * up(y):.1f}" for x, y in points)


def colour(number: int) -> str:
    """The style of the `number`th line."""
    return f"c{number % _COLOURS}"


def linear_axis(low: float, high: float, labels: dict[float, str]) -> Axis:
    return Axis(lambda value: (value - low) / (high - low) if high > low else 0.5, labels)


def share_axis() -> Axis:
    return linear_axis(0, 1, {quarter / 4: f"{quarter / 4:.0%}" for quarter in range(5)})


def time_axis(start: float, end: float) -> Axis:
    """Over seconds since 1970, labelled in UTC."""
    least = (end - start) / _MOST_TICKS
    step = next((each for each in _TIME_STEPS if each >= least), math.ceil(least))
    patterns = (60, "%H:%M:%S"), (_DAY, "%H:%M"), (91 * _DAY + 1, "%-d %b"), (math.inf, "%b %Y")
    pattern = next(pattern for below, pattern in patterns if step < below)
    labels: dict[float, str] = {
        tick: datetime.fromtimestamp(tick, UTC).strftime(
            "%-d %b" if step < _DAY and tick % _DAY == 0 else pattern
        )
        for tick in range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    }
    return linear_axis(start, end, labels)


def log_axis(lowest: float, highest: float) -> Axis:
    """Whole decades around these counts. Zero has no logarithm, so it gets a place below 1."""
    bottom = math.floor(math.log10(max(lowest, 1)))
    decades = max(1, math.ceil(math.log10(max(highest, 1))) - bottom)
    foot = _ZERO_BAND if lowest < 1 else 0
    ticks = [10**power for power in range(bottom, bottom + decades + 1, math.ceil(decades / 7))]
    if decades <= 2:
        ticks += [tick * factor for tick in ticks[:-1] for factor in (2, 5)]

    def share(count: float) -> float:
        return foot + (1 - foot) * (math.log10(count) - bottom) / decades if count >= 1 else 0

    return Axis(share, {tick: compact(tick) for tick in ([0] if foot else []) + sorted(ticks)})


def compact(count: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{suffix}"
    return f"{count:.0f}"


def log_shares(counts: Sequence[int], highest: int) -> list[float]:
    """From 0 for none to 1 for `highest`, for sparklines and heat maps."""
    return [math.log1p(count) / math.log1p(max(highest, 1)) for count in counts]
