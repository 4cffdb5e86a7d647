"""A study's results: the document, and its table for a terminal."""

from collections.abc import Iterator
from statistics import median_low
from typing import Literal

import msgspec
from rich.console import RenderableType

from memaudit import __version__
from memaudit.render.terminal import plain, table
from memaudit.text import counted

_SETTINGS_PER_TABLE = 4


class Measurement(msgspec.Struct, omit_defaults=True):
    value: int | None
    """None: it could not be measured, and `note` says why."""
    seeded: int | None = None
    owners: dict[str, int] = {}
    note: str | None = None


class Trial(msgspec.Struct):
    """One guest's run: a column of the matrix."""

    setting: str
    repeat: int
    kernel: str
    rows: dict[str, Measurement]


class Findings(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    version: str = __version__
    study: str
    question: str
    unit: str
    accel: str
    passed: bool | None = None
    """Only for a study that has a pass mark."""
    conclusions: list[str] = []
    trials: list[Trial]

    @property
    def settings(self) -> list[str]:
        return list(dict.fromkeys(trial.setting for trial in self.trials))

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for trial in self.trials for row in trial.rows))

    def repeats(self, row: str, setting: str) -> list[Measurement]:
        return [t.rows[row] for t in self.trials if t.setting == setting and row in t.rows]

    def values(self, row: str, setting: str) -> list[int]:
        return [each.value for each in self.repeats(row, setting) if each.value is not None]

    def typical(self, row: str, setting: str) -> Measurement | None:
        """The repeat with the median value."""
        values = self.values(row, setting)
        middle = (m for m in self.repeats(row, setting) if values and m.value == median_low(values))
        return next(middle, None)

    def cell(self, row: str, setting: str) -> str | None:
        """A range where repeats differ: a median would hide one run's survivors."""
        if not (values := self.values(row, setting)):
            return "n/a" if self.repeats(row, setting) else None
        low, high = min(values), max(values)
        return f"{low:,}" if low == high else f"{low:,} to {high:,}"

    def seeded(self, row: str) -> int | None:
        counts = (trial.rows[row].seeded for trial in self.trials if row in trial.rows)
        return next(filter(None, counts), None)

    @property
    def blocks(self) -> list[tuple[list[str], list[str]]]:
        """Rows and settings that belong in one table, since those settings share their rows."""
        settings: dict[tuple[str, ...], list[str]] = {}
        for setting in self.settings:
            rows = tuple(row for row in self.rows if self.repeats(row, setting))
            settings.setdefault(rows, []).append(setting)
        return [(list(rows), names) for rows, names in settings.items()]

    @property
    def notes(self) -> list[str]:
        notes = (
            f"{row} under {trial.setting}: {each.note}"
            for trial in self.trials
            for row, each in trial.rows.items()
            if each.note
        )
        return list(dict.fromkeys(notes))

    @property
    def method(self) -> str:
        kernels = ", ".join(sorted({trial.kernel for trial in self.trials}))
        repeats = counted(max(trial.repeat for trial in self.trials), "repeat")
        return f"{repeats} on Linux {kernels}, in QEMU guests ({self.accel}) and not on hardware."


def describe(findings: Findings) -> Iterator[RenderableType]:
    yield plain(findings.question, "bold")
    yield plain(findings.unit)
    for rows, settings in findings.blocks:
        yield from _tables(findings, rows, settings)
    yield from map(plain, findings.conclusions)
    yield from (plain(f"Note: {note}", "dim") for note in findings.notes)
    if findings.passed is not None:
        yield plain("PASSED", "bold green") if findings.passed else plain("FAILED", "bold red")
    yield plain(findings.method, "dim")


def _tables(findings: Findings, rows: list[str], settings: list[str]) -> Iterator[RenderableType]:
    """Narrow enough for a terminal."""
    if len(settings) > len(rows):
        cells = ([each, *(findings.cell(row, each) for row in rows)] for each in settings)
        yield table(["", *(f">{row}" for row in rows)], cells)
        return
    for start in range(0, len(settings), _SETTINGS_PER_TABLE):
        shown = settings[start : start + _SETTINGS_PER_TABLE]
        cells = ([row, *(findings.cell(row, each) for each in shown)] for row in rows)
        yield table(["", *(f">{each}" for each in shown)], cells)
