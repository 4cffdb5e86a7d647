"""The `memaudit` command. Each file in commands/ defines one subcommand, named `command`."""

import atexit
import gc
import importlib
import os
import pkgutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from memaudit import __version__
from memaudit.cli.exits import ERROR_CODE, exit_code


class _LazyGroup(click.Group):
    """Imports a command only when it is named: start-up costs memory that holds evidence."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        folder = Path(__file__).parent / "commands"
        return [module.name for module in pkgutil.iter_modules([str(folder)])]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        return command


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="memaudit")
def cli() -> None:
    """Find what is still in memory, where, and who holds it.

    \b
    Example:
      memaudit seed && sudo memaudit scan

    \b
    Exit codes:
      0 clean or done   1 found   2 error   3 inconclusive
    """


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _interrupt_again(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that lands in a finaliser, as each import runs one."""
    if isinstance(ignored.exc_value, KeyboardInterrupt):
        signal.signal(signal.SIGALRM, _interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
    else:
        sys.__unraisablehook__(ignored)


def _leave(code: int) -> NoReturn:
    """Without taking the interpreter apart, which is slow and frees nothing that exit would not."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


def main() -> NoReturn:
    # Unwinding is what unloads modules, stops guests and wipes buffers.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    sys.unraisablehook = _interrupt_again
    # We do no linear algebra, and its idle threads would spin on the scan's cores. Unlike
    # os.environ, putenv does not pass this on to an audited command.
    os.putenv("OPENBLAS_NUM_THREADS", "1")
    # Collecting garbage while libraries load finds none.
    gc.set_threshold(100_000)
    code = ERROR_CODE
    # The first to be registered is the last to run.
    atexit.register(lambda: _leave(code))
    code = exit_code(cli)
    sys.exit(code)
