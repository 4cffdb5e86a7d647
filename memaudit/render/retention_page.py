"""Retention trials for a page: curves against time without power, and maps of the errors."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from memaudit.history.trials import RETAINED, Event, Fate, MapCell, Measurement, Trial
from memaudit.render import trial_words
from memaudit.render.charts import Axis, Chart, linear_axis, share_axis
from memaudit.render.figures import MAP_COLUMNS, Cell
from memaudit.render.page import render_template
from memaudit.render.saving import save
from memaudit.render.trial_words import EVENT_NAMES, FATE_NAMES, error_rate, event_phrase
from memaudit.units import format_duration

_EVENT_STYLES: dict[Event, str] = {"power-cut": "c0", "soft-off": "c1", "warm": "c2", "kexec": "c3"}
_FATE_STYLES: dict[Fate, str] = {
    "ground": "c2",
    "cleared": "heat0",
    "overwritten": "c7",
    "random": "k-page-table",
    "unread": "heat0 unread",
}
# The fewer errors, the more an attacker reads, and the hotter the colour.
_RATE_EDGES = (0.001, 0.01, 0.1, 0.3)
_RATE_NAMES = ("Under 0.1% of bits flipped", "0.1% to 1%", "1% to 10%", "10% to 30%", "Over 30%")
_MAPS_SHOWN = 12
_MOST_TICKS = 8


class TrialMap(NamedTuple):
    trial: Trial
    rows: list[str]
    cells: list[Cell]


class TrialFigures:
    """What reports/trials.html draws."""

    words = trial_words
    columns = MAP_COLUMNS

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = trials
        checked = [(each, each.measurement) for each in trials if each.measurement]
        self._timed = [pair for pair in checked if pair[0].off_seconds is not None]
        self.untimed = len(checked) - len(self._timed)
        events = {trial.event for trial, _ in self._timed}
        self.events = [(c, EVENT_NAMES[e]) for e, c in _EVENT_STYLES.items() if e in events]
        self.maps = [_map(*pair) for pair in checked[-_MAPS_SHOWN:]]
        fates = {cell.fate for _, measured in checked[-_MAPS_SHOWN:] for cell in measured.cells}
        self.map_legend = [(_heat(level), name) for level, name in enumerate(_RATE_NAMES)] + [
            (style, FATE_NAMES[fate]) for fate, style in _FATE_STYLES.items() if fate in fates
        ]

    @property
    def charts(self) -> list[Chart]:
        if not self._timed:
            return []
        rates = linear_axis(0, 0.5, {tenth / 10: f"{tenth / 10:.0%}" for tenth in range(6)})
        return [
            self._chart("Memory retained", share_axis(), lambda each: each.share(*RETAINED)),
            self._chart("Bits flipped", rates, lambda each: each.overall_error_rate),
        ]

    def _chart(self, title: str, y: Axis, value: Callable[[Measurement], float | None]) -> Chart:
        chart = Chart(title, _seconds_axis([each.off_seconds or 0 for each, _ in self._timed]), y)
        for event, style in _EVENT_STYLES.items():
            by_time = defaultdict(list)
            for trial, measured in self._timed:
                if trial.event != event or (height := value(measured)) is None:
                    continue
                label = f"After {event_phrase(trial)}: {error_rate(height)}, {trial.verdict}"
                proven = trial.verdict != "inconclusive"
                point = trial.off_seconds or 0, height
                chart.add_dot(point, style if proven else f"{style} hollow", label)
                if proven:
                    by_time[point[0]].append(height)
            if len(by_time) > 1:
                means = sorted((seconds, fmean(heights)) for seconds, heights in by_time.items())
                chart.add_line(means, style, EVENT_NAMES[event])
        return chart


def render_trials(trials: Sequence[Trial]) -> str:
    return render_template("retention.html", retention=TrialFigures(trials))


def write_trials_page(trials: Sequence[Trial], path: Path) -> None:
    save(path, render_trials(trials))


def _seconds_axis(times: list[float]) -> Axis:
    """Labelled at the times that were tried, as far as there is room."""
    longest = max(*times, 1)
    ticks = [0.0]
    for seconds in sorted(times):
        if seconds - ticks[-1] >= longest / (2 * _MOST_TICKS):
            ticks.append(seconds)
    return linear_axis(0, longest, {tick: format_duration(tick) for tick in ticks})


def _map(trial: Trial, measured: Measurement) -> TrialMap:
    cells = [
        Cell(*divmod(index, MAP_COLUMNS), *_appearance(cell))
        for index, cell in enumerate(measured.cells)
    ]
    return TrialMap(trial, [f"{each.address:#x}" for each in measured.cells[::MAP_COLUMNS]], cells)


def _appearance(cell: MapCell) -> tuple[str, str]:
    title = f"{cell.address:#x}: {FATE_NAMES[cell.fate]}"
    if cell.error_rate is None:
        return _FATE_STYLES.get(cell.fate, "heat0"), title
    style = _heat(bisect_right(_RATE_EDGES, cell.error_rate))
    return style, f"{title}, {error_rate(cell.error_rate)} flipped"


def _heat(level: int) -> str:
    return f"heat{len(_RATE_NAMES) - level}"
