from pathlib import Path

import click

from memaudit.cli.options import PATH, json_option
from memaudit.cli.output import print_result, progress_bar


@click.command("scan")
@click.argument("image", type=PATH)
@click.option("--run", "run_ids", metavar="ID", multiple=True, help="Count only this run's stamps.")
@click.option("--no-owners", is_flag=True, help="Count only; do not name who holds each hit.")
@json_option
def command(image: Path, run_ids: tuple[str, ...], no_owners: bool, as_json: bool) -> str:
    """Count the stamps in IMAGE, and name who holds them.

    \b
    Example:
      memaudit scan memory.lime

    \b
    Exit codes:
      0 clean   1 found   2 error   3 inconclusive
    """
    from memaudit.audits.needles import Query
    from memaudit.audits.scan import Audit
    from memaudit.images.opening import open_image
    from memaudit.runs import parse_run_id

    query = Query(runs=[parse_run_id(each) for each in run_ids], owners=not no_owners)
    with open_image(image) as source, progress_bar("Scanning") as progress:
        result = Audit(query).run([source], progress)
    print_result(result, as_json)
    return result.verdict
