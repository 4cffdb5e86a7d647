import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from memaudit.cli.options import DURATION, SIZE, json_option
from memaudit.cli.output import print_json, say
from memaudit.text import counted, printable
from memaudit.units import format_duration

if TYPE_CHECKING:
    from memaudit.runs import Run


@click.command("seed")
@click.argument("plan", required=False)
@click.option("-c", "--channel", "channels", metavar="CHANNEL", multiple=True, help="Seed here.")
@click.option("--size", type=SIZE, help="How much to seed in each channel, such as 64MiB.")
@click.option("--hold", type=DURATION, help="Keep the seeding processes alive, such as for 5m.")
@click.option("--crash", is_flag=True, help="End them with SIGKILL, not with a tidy exit.")
@click.option("--folder", metavar="PATH", help="Where file and vm write.  [default: /var/tmp]")
@json_option
def command(
    plan: str | None,
    channels: tuple[str, ...],
    size: int | None,
    hold: float | None,
    crash: bool,
    folder: str | None,
    as_json: bool,
) -> None:
    """Write checksummed stamps into memory, and record the run.

    PLAN is a TOML file, or desktop, lifetime, session or swap. With neither it nor -c, seeds
    64 MiB of RAM. With `-c stdout`, the report goes to standard error.

    \b
    Channels:
      ram heap stack swap     a process's memory
      tcp udp unix pipe tty   the kernel's buffers
      file tmpfs              the page cache
      x11 wayland drm pulse   display and sound, unseen and unheard
      vm                      a QEMU guest
      all                     each of those that works here
      stdout                  a pipe into any program

    \b
    Examples:
      memaudit seed -c ram -c tcp
      memaudit seed -c heap --hold 5m

    \b
    Exit codes:
      0 seeded   2 error
    """
    from memaudit.channels.plan import FOLDER_CHANNELS, Step, load_plan
    from memaudit.channels.seeding import seed_and_hold

    steps = load_plan(plan).seed if plan else []
    steps += [Step(name) for name in channels or ([] if plan else ["ram"])]
    if folder is not None and not any(step.channel in FOLDER_CHANNELS for step in steps):
        raise click.UsageError("--folder is for the channels file and vm")
    steps = [
        Step(
            step.channel,
            step.size if size is None else size,
            crash=crash or step.crash,
            optional=step.optional,
            folder=(folder or step.folder) if step.channel in FOLDER_CHANNELS else None,
        )
        for step in steps
    ]
    with seed_and_hold(steps, plan) as held:
        _report(held.run, as_json, stderr="stdout" in held.pids)
        if hold:
            _hold(hold, held.pids)


def _report(run: "Run", as_json: bool, *, stderr: bool) -> None:
    if as_json:
        print_json(run, stderr=stderr)
        return
    lines = [f"Run {run.run}"]
    for each in run.channels:
        proof = each.proof or "delivery not proven"
        lines.append(f"  {each.channel}: {counted(each.stamps, 'stamp')}, {proof}")
    lines += [f"  {each.channel}: skipped, {each.reason}" for each in run.skipped]
    click.echo("\n".join(map(printable, lines)), err=stderr)


def _hold(seconds: float, pids: dict[str, int]) -> None:
    holders = ", ".join(f"{channel} (pid {pid})" for channel, pid in pids.items())
    with suppress(KeyboardInterrupt):
        say(f"Holding for {format_duration(seconds)}, or until Ctrl-C: {holders}")
        time.sleep(min(seconds, 1e9))
