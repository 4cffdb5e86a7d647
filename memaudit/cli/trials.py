"""What the retention commands share: the facts that only the user knows, and showing a trial."""

import math
import os
from typing import TYPE_CHECKING

import click

from memaudit.cli.options import DURATION, json_option, together
from memaudit.cli.output import print_json
from memaudit.text import decode_name

if TYPE_CHECKING:
    from memaudit.history.trials import Event, Trial


_EVENTS = click.Choice(["warm", "kexec", "soft-off", "power-cut"], case_sensitive=False)


def _a_number(value: float | None) -> float | None:
    if value and math.isnan(value):
        raise click.BadParameter("it must be a number")
    return value


circumstances = together(
    click.option(
        "--temperature",
        type=click.FloatRange(-273, 200),
        callback=lambda _context, _option, value: _a_number(value),
        metavar="CELSIUS",
        help="Of the modules.",
    ),
    click.option("--note", "notes", multiple=True, help="Anything else."),
)
what_happened = together(
    click.option("--run", "run_id", metavar="ID", help="[default: the latest trial]"),
    click.option("--event", type=_EVENTS, help="power-cut: mains and battery were removed."),
    click.option("--off-for", type=DURATION, help="How long the machine was off."),
    circumstances,
    json_option,
)


def annotate(
    trial: "Trial",
    temperature: float | None,
    notes: tuple[str, ...],
    event: "Event | None" = None,
    off_for: float | None = None,
) -> None:
    if event and event != trial.event:
        # The alarm's time says nothing of an event that it did not time.
        trial.event, trial.off_seconds = event, 0 if event in ("warm", "kexec") else None
    if off_for is not None:
        if trial.event not in ("soft-off", "power-cut"):
            raise click.UsageError("--off-for goes with --event soft-off or power-cut")
        trial.off_seconds = off_for
    if temperature is not None:
        trial.temperature = temperature
    trial.notes += [decode_name(os.fsencode(each)) for each in notes]


def print_trial(trial: "Trial", as_json: bool) -> None:
    if as_json:
        print_json(trial)
    else:
        from memaudit.render.retention import show_trial

        show_trial(trial)
