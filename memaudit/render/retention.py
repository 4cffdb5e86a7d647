"""Retention trials for a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from memaudit.history.trials import RETAINED, Measurement, Trial
from memaudit.render.terminal import VERDICT_STYLES, percent, plain, show, table
from memaudit.render.trial_words import EVENT_NAMES, FATE_NAMES, error_rate, facts
from memaudit.render.words import format_time
from memaudit.units import format_duration, format_size

_RANGES_SHOWN = 3


def show_trial(trial: Trial) -> None:
    status = plain(trial.status.upper(), VERDICT_STYLES.get(trial.status, "bold"))
    show(
        plain(f"Trial {trial.run}, armed {format_time(trial.armed_at)}"),
        *(plain(f"{name}: {value}", "dim") for name, value in facts(trial)),
        *(_tables(trial, trial.measurement) if trial.measurement else []),
        Text.assemble(status, " ", plain(trial.summary)),
        *(plain(f"  - {doubt}", "yellow") for doubt in trial.doubts),
    )


def show_trials(trials: Sequence[Trial]) -> None:
    headings = "Retention trial", "Armed", "Event", ">Off for", ">Retained", ">Bits flipped"
    show(table((*headings, "Verdict"), map(_trial_row, trials)))


def _trial_row(trial: Trial) -> tuple[object, ...]:
    measured = trial.measurement
    return (
        trial.run,
        format_time(trial.armed_at),
        EVENT_NAMES[trial.event],
        format_duration(trial.off_seconds) if trial.off_seconds else None,
        measured and percent(measured.share(*RETAINED)),
        measured and error_rate(measured.overall_error_rate),
        plain(trial.status, VERDICT_STYLES.get(trial.status, "")),
    )


def _tables(trial: Trial, measured: Measurement) -> Iterator[RenderableType]:
    rates = measured.overall_error_rate, measured.one_to_zero, measured.zero_to_one
    yield table(
        (">Stamps", ">Intact", ">Recovered", ">Bits flipped", ">1 to 0", ">0 to 1"),
        [(trial.stamps, measured.intact, measured.recovered, *map(error_rate, rates))],
    )
    rows = []
    for fate, size in measured.bytes_by_fate.items():
        ranges = [f"{each.start:#x}-{each.end:#x}" for each in measured.ranges if each.fate == fate]
        more = ["..."] if len(ranges) > _RANGES_SHOWN or measured.truncated else []
        where = ", ".join(ranges[:_RANGES_SHOWN] + more)
        rows.append((FATE_NAMES[fate], format_size(size), percent(measured.share(fate)), where))
    yield table(("Memory", ">Size", ">Share", "Where"), rows)
