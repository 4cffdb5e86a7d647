import math
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from memaudit.cli.options import DURATION, PATH, SIZE, Parsed, json_option
from memaudit.cli.output import print_json, progress_bar, say
from memaudit.cli.scanning import check_page
from memaudit.errors import MemauditError
from memaudit.text import decode_name
from memaudit.units import format_duration, parse_duration

if TYPE_CHECKING:
    from memaudit.audits.retention.arming import Plan
    from memaudit.history.trials import Event, Trial

F = TypeVar("F", bound=Callable[..., object])

_DURATIONS = Parsed("durations", lambda text: [parse_duration(each) for each in text.split(",")])
_EVENTS = click.Choice(["warm", "kexec", "soft-off", "power-cut"], case_sensitive=False)


def _circumstances(command: F) -> F:
    command = click.option("--note", "notes", multiple=True, help="Anything else.")(command)
    return click.option(
        "--temperature", type=click.FloatRange(-273, 200), metavar="CELSIUS", help="Of the modules."
    )(command)


def _what_happened(command: F) -> F:
    for option in (
        json_option,
        _circumstances,
        click.option("--off-for", type=DURATION, help="How long the machine was off."),
        click.option("--event", type=_EVENTS, help="power-cut: mains and battery were removed."),
        click.option("--run", "run_id", metavar="ID", help="[default: the latest trial]"),
    ):
        command = option(command)
    return command


@click.group("retention")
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
@click.option("--reboot", type=click.Choice(["warm", "kexec"], False), help="Then reboot this way.")
@click.option("--power-off", type=DURATION, help="Then switch off for this long, by the RTC alarm.")
@click.option(
    "--series",
    type=_DURATIONS,
    metavar="0,5,10,30,60",
    help="A trial for each time switched off. 0 is a warm reboot.",
)
@click.option("--repeat", type=click.IntRange(1, 100), default=1, help="Run the series this often.")
@click.option("--size", type=SIZE, help="Fill no more than this.")
@click.option("-y", "--yes", is_flag=True, help="Reboot or switch off without asking.")
@click.option("--dry-run", is_flag=True, help="Show the plan and the boot parameter; do nothing.")
@_circumstances
@json_option
def arm(
    reboot: "Event | None",
    power_off: float | None,
    series: list[float] | None,
    repeat: int,
    size: int | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **circumstances: Any,
) -> None:
    """Fill memory with stamps, and have the next boot check them.

    It fills the range that memmap= reserves, or else free RAM. Reboot or cut the power yourself
    afterwards, or ask for it with an option.

    \b
    Examples:
      sudo memaudit retention arm
      sudo memaudit retention arm --series 0,5,10,30,60 --repeat 3

    \b
    Exit codes:
      0 armed   2 error
    """
    from memaudit.audits.retention import arming
    from memaudit.audits.retention.events import Step

    if sum(each is not None for each in (reboot, power_off, series)) > 1:
        raise click.UsageError("give only one of --reboot, --power-off and --series")
    times = series or ([] if power_off is None else [power_off])
    steps = [Step(reboot)] if reboot else [Step.switched_off_for(each) for each in times]
    if repeat > 1 and (not steps or reboot == "kexec"):
        raise click.UsageError("--repeat goes with --series, --power-off or --reboot warm")
    plan = arming.make_plan(steps * repeat, size)
    for warning in plan.warnings:
        say(warning)
    if plan.advice:
        click.echo(f"\n{plan.advice}\n", err=as_json)
    if dry_run:
        say(f"Would {_describe(plan)}.")
        return
    if steps and not yes:
        _confirm(f"This will {_describe(plan)}. Save your work first. Go ahead?")
    _arm(plan, as_json, **circumstances)


@command.command()
@click.argument("image", type=PATH, required=False)
@click.option("--html", type=PATH, metavar="FILE", help="Also write the result as a page.")
@_what_happened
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
    _annotate(trial, **facts)
    trial = _check(trial, image, as_json)
    if html:
        from memaudit.render.retention_page import write_trials_page

        write_trials_page([trial], html)
    return trial.verdict


@command.command()
@_what_happened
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
    _annotate(trial, **facts)
    judge(trial)
    trial.save()
    _print(trial, as_json)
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
    plan = arming.rest_of_series(trial)
    verdict = _check(trial, None, as_json=False).verdict
    if plan:
        _arm(plan, False, temperature=trial.temperature, notes=tuple(trial.notes))
    return verdict


def _describe(plan: "Plan") -> str:
    memory = ", ".join(f"{each.start:#x}-{each.end:#x}" for each in plan.ranges) or "free RAM"
    if len(plan.steps) > 1:
        return f"fill {memory} and restart this machine {len(plan.steps)} times in a row"
    for step in plan.steps:
        switch_off = f"switch this machine off for {format_duration(step.off_seconds)}"
        actions = {"warm": "reboot this machine", "kexec": "restart this machine's kernel"}
        return f"fill {memory} and {actions.get(step.event, switch_off)}"
    return f"fill {memory}"


def _confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        agreed = False
        print(file=sys.stderr)
    if not agreed:
        raise MemauditError("nothing was done: answer y, or give --yes")


def _arm(plan: "Plan", as_json: bool, **circumstances: Any) -> None:
    from memaudit.audits.retention import arming
    from memaudit.render.trial_words import tested_memory

    with ExitStack() as stack:
        with progress_bar("Filling") as progress:
            trial = stack.enter_context(arming.armed(plan, progress))
        _annotate(trial, **circumstances)
        trial.save()
        if as_json:
            print_json(trial)
        else:
            click.echo(f"Armed trial {trial.run}: {tested_memory(trial)}, written and read back.")
        if not plan.steps:
            say("Now reboot, or cut the power.")
        if plan.automatic:
            say("The next boot checks it. `memaudit retention note` then shows the result.")
        else:
            say("Run `memaudit retention check` as early as you can in the next boot.")


def _check(trial: "Trial", image: Path | None, as_json: bool) -> "Trial":
    from memaudit.audits.retention import checking

    with progress_bar("Checking") as progress:
        trial = checking.check(trial, image, progress)
    _print(trial, as_json)
    return trial


def _find(run_id: str | None) -> "Trial":
    from memaudit.history.trials import find_trial
    from memaudit.runs import parse_run_id

    return find_trial(None if run_id is None else parse_run_id(run_id))


def _annotate(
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
        if math.isnan(temperature):
            raise click.UsageError("--temperature must be a number")
        trial.temperature = temperature
    trial.notes += [decode_name(os.fsencode(each)) for each in notes]


def _print(trial: "Trial", as_json: bool) -> None:
    if as_json:
        print_json(trial)
    else:
        from memaudit.render.retention import show_trial

        show_trial(trial)
