from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from memaudit.cli.job_options import job_options
from memaudit.cli.options import DURATION
from memaudit.cli.output import say

if TYPE_CHECKING:
    from memaudit.audits.daily.schedule import Change

_dry_run = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")


@click.group("schedule")
def command() -> None:
    """Install or remove the job that runs `memaudit daily`.

    \b
    Example:
      sudo memaudit schedule install --seed lifetime

    \b
    Exit codes:
      0 done   2 error
    """


@command.command()
@click.option("--every", type=DURATION, default="1d", show_default=True, help="How often to scan.")
@click.option(
    "--via",
    "scheduler",
    type=click.Choice(["cron", "systemd"], case_sensitive=False),
    help="[default: cron if it is installed, or else systemd]",
)
@job_options
@_dry_run
def install(
    every: float,
    scheduler: str | None,
    settings_path: Path | None,
    seed: str | None,
    seed_every: str | None,
    keep_images: int | None,
    dry_run: bool,
) -> None:
    """Scan at an interval and after each boot. Installing again replaces the job.

    \b
    Example:
      sudo memaudit schedule install --every 6h --seed lifetime --seed-every 7d

    \b
    Exit codes:
      0 installed   2 error, or another user could change what root would run
    """
    from memaudit.audits.daily import schedule, upkeep
    from memaudit.audits.daily.settings import load_settings
    from memaudit.linux.tools import find_tool
    from memaudit.state import private_folder

    scheduler = scheduler or schedule.choose_scheduler()
    if not dry_run:
        schedule.require_root()
        schedule.require_scheduler(scheduler)
    if seed and Path(seed).is_file():
        seed = str(Path(seed).absolute())
    overrides = {"seed": seed, "seed_every": seed_every, "keep_images": keep_images}
    settings = load_settings(settings_path, **overrides)
    if settings.seed:
        upkeep.unattended_plan(settings.seed)
    given = {"settings": settings_path and settings_path.absolute(), **overrides}
    options = [f"--{key.replace('_', '-')}={val}" for key, val in given.items() if val is not None]
    changes = schedule.plan_install(scheduler, every, options)
    if dry_run:
        _show(changes, dry_run=True)
    schedule.check_trust(settings, settings_path)
    if dry_run:
        return
    # Made now, so that nobody else can make it first.
    private_folder()
    # Before the job exists, or its first run might seed too.
    if run := upkeep.seed_if_due(settings):
        click.echo(f"Seeded run {run.run}")
    _show(changes, dry_run=False)
    schedule.apply(changes)
    if scheduler == "cron" and not find_tool("sendmail"):
        say("Cron has no sendmail here, so news will go only to the system log.")


@command.command()
@_dry_run
def remove(dry_run: bool) -> None:
    """Undo `install`. The history, kept images and edited settings stay.

    \b
    Example:
      sudo memaudit schedule remove

    \b
    Exit codes:
      0 removed, or not installed   2 error
    """
    from memaudit.audits.daily import schedule

    if not dry_run:
        schedule.require_root()
    changes = schedule.plan_remove()
    if not changes:
        click.echo("No job is installed.")
    _show(changes, dry_run=dry_run)
    if not dry_run:
        schedule.apply(changes)


def _show(changes: Sequence["Change"], *, dry_run: bool) -> None:
    for change in changes:
        if not change.needed:
            click.echo(f"Unchanged: {change.path}")
        elif change.text is None:
            click.echo(f"{'Would remove' if dry_run else 'Removing'} {change.path}")
        else:
            click.echo(f"{'Would write' if dry_run else 'Writing'} {change.path}:")
            click.echo("\n".join(f"    {line}".rstrip() for line in change.text.splitlines()))
