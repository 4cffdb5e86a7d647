"""The one place that maps verdicts and errors to exit codes.

A command returns a verdict, None for plain success, or a status of its own to pass on.
"""

import os
import sys
from contextlib import suppress

import click
from click.shell_completion import shell_complete

from memaudit.errors import MemauditError
from memaudit.text import printable

_VERDICT_CODES = {None: 0, "clean": 0, "found": 1, "inconclusive": 3}
_ERROR_CODE = 2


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
        if os.environ.get("MEMAUDIT_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, BrokenPipeError):
            # Otherwise Python flushes into the closed pipe again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        with suppress(OSError):
            click.echo(f"memaudit: {printable(_explain(error))}", err=True)
    else:
        return outcome if isinstance(outcome, int) else _VERDICT_CODES[outcome]
    return _ERROR_CODE


def _explain(error: BaseException) -> str:
    match error:
        case MemauditError():
            return str(error)
        case click.UsageError(ctx=click.Context() as context):
            message = " ".join(error.format_message().split()).rstrip(".")
            return f"{message} (see `{context.command_path} --help`)"
        case click.ClickException():
            return error.format_message()
        case KeyboardInterrupt() | click.Abort():
            return "interrupted"
        case OSError(strerror=str(reason)):
            return f"{error.filename}: {reason}" if error.filename else reason
    # The message of an unforeseen error may quote the memory that was being read.
    return f"internal error ({type(error).__name__}): set MEMAUDIT_TRACEBACK=1 and report it"
