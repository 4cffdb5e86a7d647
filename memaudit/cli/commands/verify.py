import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from memaudit.cli.output import progress_bar, say
from memaudit.cli.scanning import check_page, read_secrets, report, scan_options
from memaudit.errors import MemauditError, UnavailableError
from memaudit.units import parse_duration

if TYPE_CHECKING:
    from memaudit.audits.needles import Query
    from memaudit.audits.verify.session import Request
    from memaudit.result import Result


@click.command("verify", context_settings={"allow_interspersed_args": False})
@click.argument("cmd", nargs=-1)
@click.option(
    "--canary",
    metavar="HOW",
    help="Hand CMD a fresh secret by stdin, tty, arg (for {canary}), env:NAME, file:PATH or show.",
)
@click.option(
    "--scope",
    type=click.Choice(["machine", "process"], case_sensitive=False),
    help="All of RAM and swap, which takes root and is the default then, or CMD's own memory.",
)
@click.option("--when", metavar="TEXT|DELAY", help="Look when CMD prints TEXT, or after 30s, say.")
@click.option("--lab", is_flag=True, help="Run CMD in a throwaway guest, and scan that. No root.")
@click.option("--append", metavar="OPTIONS", default="", help="Boot options for the --lab guest.")
@scan_options
def command(
    cmd: tuple[str, ...],
    canary: str | None,
    scope: str | None,
    when: str | None,
    lab: bool,
    append: str,
    secret_files: tuple[Path, ...],
    rules: tuple[str, ...],
    reveal: bool,
    html: Path | None,
    as_json: bool,
) -> str:
    """Run CMD, and say whether it left a secret behind.

    With no CMD, waits while you have your session, and scans the machine at Enter. With --json,
    CMD's output goes to standard error.

    \b
    Examples:
      memaudit verify --canary stdin --scope process -- ./login
      sudo memaudit verify --canary show -- firefox --private-window

    \b
    Exit codes:
      0 clean   1 found   2 error   3 inconclusive
    """
    from memaudit.audits.needles import Query
    from memaudit.audits.verify.canary import delivery_for, make_canary
    from memaudit.audits.verify.session import Request

    check_page(html)
    if not cmd and (lab or when or scope == "process" or (canary or "show").lower() != "show"):
        raise MemauditError("give the command to run after --")
    if (append and not lab) or (lab and (scope == "process" or when or canary == "show")):
        raise MemauditError(
            "--lab alone takes --append, and takes no --when, show or process scope"
        )
    secrets = read_secrets(secret_files)
    delivery = delivery_for(canary, make_canary(secrets)) if canary else None
    query = Query(secrets=secrets, rules=rules, reveal=reveal)
    request = Request(cmd, delivery, _parse_when(when), output=2 if as_json else 1)
    if lab:
        from memaudit.lab.verify import verify_in_guest

        result = verify_in_guest(query, request, canary, append)
    else:
        result = _verify_here(query, request, scope)
    if not (secrets.items or rules):
        result.notes.append("only stamps were looked for: add --canary, --secrets or --rules")
    report(result, html, as_json)
    return result.verdict


def _parse_when(when: str | None) -> str | float | None:
    is_delay = when and re.fullmatch(r"[\d.]+ ?(ms|s|m|min|h)", when, re.IGNORECASE)
    return parse_duration(when) if when and is_delay else when or None


def _verify_here(query: "Query", request: "Request", scope: str | None) -> "Result":
    with ExitStack() as resources:
        if scope != "process":
            from memaudit.audits.live import LiveAudit
            from memaudit.audits.verify.machine_scope import verify_machine

            try:
                live = resources.enter_context(LiveAudit(query))
            except UnavailableError:
                if scope or not request.command:
                    raise
            else:
                return verify_machine(live, request, _wait_for_enter, progress_bar)
        from memaudit.audits.verify.process_scope import verify_process

        return verify_process(query, request)


def _wait_for_enter() -> None:
    say("Ready. Have your session, end it, and then press Enter here.")
    while (key := os.read(0, 1)) != b"\n":
        if not key:
            raise MemauditError("standard input ended before Enter: run this on a terminal")
