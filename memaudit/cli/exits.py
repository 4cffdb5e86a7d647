"""The one place that maps verdicts and errors to exit codes.

A command returns a verdict, None for plain success, or a status of its own to pass on.
"""

import os
import sys
from contextlib import suppress

import click
from click.shell_completion import shell_complete

from memaudit.errors import explain
from memaudit.text import printable

_VERDICT_CODES = {None: 0, "clean": 0, "found": 1, "inconclusive": 3}
ERROR_CODE = 2


def exit_code(cli: click.Command) -> int:
    # Click's own main() exits 1, our "found", on a closed pipe and on Ctrl-C.
    try:
        if instruction := os.environ.get("_MEMAUDIT_COMPLETE"):
            return shell_complete(cli, {}, "memaudit", "_MEMAUDIT_COMPLETE", instruction)
        with cli.make_context("memaudit", sys.argv[1:]) as context:
            outcome = cli.invoke(context)
        if sys.stdout:
            sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, BrokenPipeError):
            # Otherwise Python flushes into the closed pipe again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        with suppress(OSError):
            click.echo(f"memaudit: {printable(_explain(error))}", err=True)
    else:
        return outcome if isinstance(outcome, int) else _VERDICT_CODES[outcome]
    return ERROR_CODE


def _explain(error: BaseException) -> str:
    match error:
        case click.UsageError(ctx=click.Context() as context):
            message = " ".join(error.format_message().split()).rstrip(".")
            return f"{message} (see `{context.command_path} --help`)"
        case click.ClickException():
            return error.format_message()
        case KeyboardInterrupt() | click.Abort():
            return "interrupted"
    return explain(error)
