import sys
from pathlib import Path

import click

from memaudit.cli.output import progress_bar, say
from memaudit.cli.scanning import check_page, read_secrets, report, scan_options
from memaudit.errors import MemauditError


@click.command("wipe")
@click.option("--swap", is_flag=True, help="Also switch swap off, overwrite it, and switch it on.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@scan_options
def command(
    swap: bool,
    yes: bool,
    secret_files: tuple[Path, ...],
    rules: tuple[str, ...],
    reveal: bool,
    html: Path | None,
    as_json: bool,
) -> str:
    """Drop caches and overwrite free memory, then scan for what is left.

    No program is ended and no file is changed. What a living program holds stays, and is listed
    by its owner. It takes root.

    \b
    Example:
      sudo memaudit wipe --swap --secrets secrets.txt

    \b
    Exit codes:
      0 clean   1 something is left   2 error   3 inconclusive
    """
    from memaudit import runs, state
    from memaudit.audits.needles import Query
    from memaudit.files import exclusive
    from memaudit.linux.access import require_root
    from memaudit.remedies.proving import wipe_and_scan

    check_page(html)
    require_root("CAP_SYS_ADMIN")
    query = Query(
        expected_runs=[run.run for run in runs.all_runs()],
        secrets=read_secrets(secret_files) if secret_files else None,
        rules=rules,
        reveal=reveal,
    )
    if not yes:
        _ask(swap)
    with exclusive(state.private_folder(), "another wipe is running: wait for it to end"):
        result = wipe_and_scan(query, progress_bar, swap=swap)
    report(result, html, as_json)
    return result.verdict


def _ask(swap: bool) -> None:
    say(
        f"This drops the caches and overwrites all free RAM{' and swap' if swap else ''}, with any "
        "evidence in it. The machine will be slow for a while."
    )
    click.echo("Wipe? [y/N] ", nl=False, err=True)
    if (sys.stdin.readline() if sys.stdin else "").strip().lower() not in ("y", "yes"):
        raise MemauditError("nothing was wiped: answer yes, or give --yes")
