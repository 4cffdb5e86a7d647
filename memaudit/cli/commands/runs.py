import click

from memaudit.cli.options import json_option
from memaudit.cli.output import print_json, say
from memaudit.errors import MemauditError


@click.group("runs", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, show and forget seeding runs.

    \b
    Examples:
      memaudit runs
      memaudit runs show 5f3a9c01

    \b
    Exit codes:
      0 done   2 error
    """
    if context.invoked_subcommand is None:
        context.invoke(list_runs, as_json=as_json)


@command.command("list")
@json_option
def list_runs(as_json: bool) -> None:
    """List the runs, with what the last scan found of each.

    \b
    Example:
      memaudit runs list

    \b
    Exit codes:
      0 done   2 error
    """
    from memaudit.history.run_history import run_histories
    from memaudit.render.run_tables import show_runs

    histories = run_histories()
    if as_json:
        print_json({"schema": 1, "runs": histories})
    elif histories:
        show_runs(histories)
    else:
        say("There is no run yet: `memaudit seed` starts one.")


@command.command("show")
@click.argument("run_id", metavar="ID")
@json_option
def show_run(run_id: str, as_json: bool) -> None:
    """Show a run's counts scan by scan, which stamps moved, and who kept them.

    \b
    Example:
      memaudit runs show 0badcafe

    \b
    Exit codes:
      0 done   2 error
    """
    from memaudit.history.run_history import run_histories
    from memaudit.render import run_tables
    from memaudit.runs import parse_run_id

    histories = run_histories(only=parse_run_id(run_id))
    if not histories:
        raise _no_such_run(run_id)
    (print_json if as_json else run_tables.show_run)(histories[0])


@command.command("forget")
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True)
def forget(run_ids: tuple[str, ...]) -> None:
    """Delete runs' records and their history. Their stamps stay in memory.

    \b
    Example:
      memaudit runs forget 0badcafe

    \b
    Exit codes:
      0 done   2 error
    """
    from memaudit.history.store import forget_run, recorded_runs
    from memaudit.runs import find_run, parse_run_id

    records = {run_id: find_run(run_id) for run_id in map(parse_run_id, run_ids)}
    recorded = recorded_runs()
    for run_id, run in records.items():
        if run is None and run_id not in recorded:
            raise _no_such_run(run_id)
    for run_id, run in records.items():
        forget_run(run_id)
        if run:
            run.forget()
        say(f"Forgot run {run_id}.")


def _no_such_run(run_id: str) -> MemauditError:
    return MemauditError(f"there is no run {run_id}: `memaudit runs` lists them")
