import click

from memaudit.cli.options import SIZE, json_option
from memaudit.cli.output import print_json
from memaudit.text import counted, printable


@click.command("seed")
@click.argument("plan", required=False)
@click.option("-c", "--channel", "channels", metavar="CHANNEL", multiple=True, help="Seed here.")
@click.option("--size", type=SIZE, help="How much to seed in each channel, such as 64MiB.")
@json_option
def command(plan: str | None, channels: tuple[str, ...], size: int | None, as_json: bool) -> None:
    """Write checksummed stamps into memory, and record the run.

    PLAN is a TOML file or the name of a shipped plan. With neither it nor -c, seeds 64 MiB of RAM.
    With `-c stdout`, the report goes to standard error.

    \b
    Example:
      memaudit seed -c ram -c tcp

    \b
    Exit codes:
      0 seeded   2 error
    """
    from memaudit.channels.plan import Step, load_plan
    from memaudit.channels.seeding import seed

    steps = load_plan(plan).seed if plan else []
    steps += [Step(name) for name in channels or ([] if plan else ["ram"])]
    if size is not None:
        steps = [Step(step.channel, size) for step in steps]
    run = seed(steps, plan)
    stdout_taken = any(step.channel == "stdout" for step in steps)
    if as_json:
        print_json(run, stderr=stdout_taken)
        return
    click.echo(f"Run {run.run}", err=stdout_taken)
    for each in run.channels:
        proof = each.proof or "delivery not proven"
        line = f"  {each.channel}: {counted(each.stamps, 'stamp')}, {proof}"
        click.echo(printable(line), err=stdout_taken)
