from pathlib import Path

import click

from memaudit.cli.options import PATH
from memaudit.cli.output import progress_bar, say
from memaudit.cli.scanning import check_page, read_secrets, report, scan_options
from memaudit.errors import MemauditError


@click.command("private", context_settings={"allow_interspersed_args": False})
@click.argument("cmd", nargs=-1, required=True)
@click.option("--keep", type=PATH, multiple=True, help="Let writes to this file or folder last.")
@click.option("--x11", is_flag=True, help="Give the session its own X server, in a window.")
@click.option("--audio", is_flag=True, help="Give the session its own sound server.")
@click.option("--canary", metavar="HOW", help="Hand CMD a fresh secret, as `verify` does.")
@scan_options
def command(
    cmd: tuple[str, ...],
    keep: tuple[Path, ...],
    x11: bool,
    audio: bool,
    canary: str | None,
    secret_files: tuple[Path, ...],
    rules: tuple[str, ...],
    reveal: bool,
    html: Path | None,
    as_json: bool,
) -> str | int | None:
    """Run CMD in a session that leaves nothing in RAM, in swap or on disk.

    Its writes to files are discarded, and when its last process has ended, its memory is erased.
    With --canary, --secrets or --rules, the machine is then scanned. It takes root, and runs CMD as
    the user behind sudo.

    \b
    Examples:
      sudo memaudit private --x11 --audio --keep ~/Downloads -- firefox
      sudo memaudit private --canary stdin -- ./login

    \b
    Exit codes:
      CMD's own, or with a scan: 0 clean   1 found   3 inconclusive.   2 error
    """
    from memaudit.audits.verify.session import Request
    from memaudit.remedies.private.session import PrivateSession

    check_page(html)
    verifies = bool(canary or secret_files or rules)
    if not verifies and (reveal or html or as_json):
        raise MemauditError("there would be no result to report: add --canary or --secrets")
    with PrivateSession(keep, x11=x11, audio=audio, bar=progress_bar, say=say) as session:
        if not verifies:
            status = session.run(Request(cmd)).exit_status
            for doubt in session.doubts:
                say(f"Warning: {doubt}")
            return status
        from memaudit.audits.needles import Query
        from memaudit.audits.verify.canary import delivery_for, make_canary
        from memaudit.remedies.private.proving import verify_session

        secrets = read_secrets(secret_files)
        delivery = delivery_for(canary, make_canary(secrets)) if canary else None
        query = Query(secrets=secrets, rules=rules, reveal=reveal)
        request = Request(cmd, delivery, output=2 if as_json else 1)
        result = verify_session(session, query, request, progress_bar)
    report(result, html, as_json)
    return result.verdict
