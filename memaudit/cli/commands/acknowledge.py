from datetime import UTC, datetime

import click

from memaudit.cli.options import json_option
from memaudit.cli.output import print_json, say
from memaudit.errors import MemauditError


@click.command("acknowledge")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every finding recorded so far.")
@click.option("--undo", is_flag=True, help="Make them news again.")
@json_option
def command(ids: tuple[str, ...], everything: bool, undo: bool, as_json: bool) -> None:
    """Accept findings, so that `daily` stops reporting them. With no ID, list them.

    A finding is known by its rule or secret, its program and its kind of owner.

    \b
    Example:
      sudo memaudit acknowledge 3fa85f64

    \b
    Exit codes:
      0 done   2 error
    """
    from memaudit.history import known
    from memaudit.render.terminal import show, table
    from memaudit.render.words import format_time

    seen = known.last_seen()
    by_id = {each.id: each for each in sorted(seen)}
    wanted = list(by_id) if everything else [each.strip().lower() for each in ids]
    if unknown := [each for each in wanted if each not in by_id]:
        raise MemauditError(f"there is no finding {unknown[0]}: `memaudit acknowledge` lists them")
    if undo and not (ids or everything):
        raise click.UsageError("--undo needs an ID, or --all")
    if wanted:
        (known.withdraw if undo else known.acknowledge)(by_id[each] for each in wanted)
    accepted = known.acknowledged()
    listed = [by_id[each] for each in wanted or by_id]
    rows = [(e.id, *e, datetime.fromtimestamp(seen[e], UTC), e in accepted) for e in listed]
    if as_json:
        keys = "id", "needle", "program", "kind", "last_seen", "acknowledged"
        print_json({"schema": 1, "findings": [dict(zip(keys, row, strict=True)) for row in rows]})
    elif rows:
        cells = ((*row, format_time(at), "yes" if done else "no") for *row, at, done in rows)
        show(table(("ID", "Found", "Program", "Owner", "Last seen", "Acknowledged"), cells))
    else:
        say("No recorded scan has found a secret or matched a rule.")
