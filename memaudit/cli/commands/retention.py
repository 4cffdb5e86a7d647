from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from memaudit.cli.arm import arm, start_trial
from memaudit.cli.options import PATH, page_option
from memaudit.cli.output import progress_bar, say
from memaudit.cli.scanning import check_page
from memaudit.cli.trials import annotate, print_trial, what_happened

if TYPE_CHECKING:
    from memaudit.history.trials import Trial


@click.group("retention", commands=[arm])
def command() -> None:
    """Test whether RAM keeps data across a reboot or a time without power.

    \b
    Example:
      sudo memaudit retention arm --reboot warm
      sudo memaudit retention check

    \b
    Exit codes:
      0 clean or done   1 data was retained   2 error   3 inconclusive
    """


@command.command()
@click.argument("image", type=PATH, required=False)
@page_option
@what_happened
def check(
    image: Path | None, html: Path | None, run_id: str | None, as_json: bool, **facts: Any
) -> str | None:
    """Say what is left of a trial, in this machine's memory or in an IMAGE of it.

    \b
    Examples:
      sudo memaudit retention check --event power-cut --off-for 30s --temperature 21
      memaudit retention check after.lime --event warm

    \b
    Exit codes:
      0 clean   1 data was retained   2 error, or no reboot yet   3 inconclusive
    """
    check_page(html)
    trial = _find(run_id)
    annotate(trial, **facts)
    trial = _check(trial, image)
    try:
        print_trial(trial, as_json)
    finally:
        if html:
            from memaudit.render.retention_page import write_trials_page

            write_trials_page([trial], html)
    return trial.verdict


@command.command()
@what_happened
def note(run_id: str | None, as_json: bool, **facts: Any) -> str | None:
    """Show a trial, add what only you know, and judge it again. No memory is read.

    \b
    Example:
      sudo memaudit retention note --event power-cut --off-for 30s --note "battery out"

    \b
    Exit codes:
      0 clean, or not checked yet   1 data was retained   2 error   3 inconclusive
    """
    from memaudit.audits.retention.verdict import judge

    trial = _find(run_id)
    annotate(trial, **facts)
    judge(trial)
    trial.save()
    print_trial(trial, as_json)
    return trial.verdict


@command.command()
def cancel() -> None:
    """Call off the trial that waits for its check, and the rest of its series.

    \b
    Example:
      sudo memaudit retention cancel

    \b
    Exit codes:
      0 done   2 error
    """
    from memaudit.audits.retention import arming

    trial = arming.cancel()
    click.echo(f"Cancelled trial {trial.run}." if trial else "No trial was waiting.")


@command.command(hidden=True)
def resume() -> str | None:
    """What the one-shot unit runs: check the trial, and start the next of its series."""
    from memaudit.audits.retention import arming

    trial = _find(None)
    if trial.measurement:
        # An `arm` that was killed leaves its unit, and no trial.
        say("No trial was waiting.")
        return None
    plan = arming.rest_of_series(trial)
    checked = _check(trial, None)
    print_trial(checked, as_json=False)
    if plan:
        start_trial(plan, False, temperature=trial.temperature, notes=tuple(trial.notes))
    return checked.verdict


def _check(trial: "Trial", image: Path | None) -> "Trial":
    from memaudit.audits.retention import checking

    with progress_bar("Checking") as progress:
        return checking.check(trial, image, progress)


def _find(run_id: str | None) -> "Trial":
    from memaudit.history.trials import find_trial
    from memaudit.runs import parse_run_id

    return find_trial(None if run_id is None else parse_run_id(run_id))
