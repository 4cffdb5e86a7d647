"""`memaudit retention arm`."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from memaudit.cli.options import DURATION, SIZE, Parsed, json_option
from memaudit.cli.output import print_json, progress_bar, say
from memaudit.cli.trials import annotate, circumstances
from memaudit.errors import MemauditError
from memaudit.units import format_duration, parse_duration

if TYPE_CHECKING:
    from memaudit.audits.retention.arming import Plan
    from memaudit.history.trials import Event

_DURATIONS = Parsed("durations", lambda text: [parse_duration(each) for each in text.split(",")])


@click.command()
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
@circumstances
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
    **facts: Any,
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
    start_trial(plan, as_json, **facts)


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


def start_trial(plan: "Plan", as_json: bool, **facts: Any) -> None:
    from memaudit.audits.retention import arming
    from memaudit.render.trial_words import tested_memory

    with ExitStack() as stack:
        with progress_bar("Filling") as progress:
            trial = stack.enter_context(arming.armed(plan, progress))
        annotate(trial, **facts)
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
