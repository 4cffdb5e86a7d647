"""Documents go to standard output; progress and messages go to standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from memaudit.progress import Progress, silent
from memaudit.text import printable

if TYPE_CHECKING:
    from memaudit.result import Result

_SECONDS_BEFORE_BAR = 0.5


def print_json(document: object, *, stderr: bool = False) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(document)), err=stderr)


def print_result(result: "Result", as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        from memaudit.render.terminal import show_result

        show_result(result)


def say(message: str) -> None:
    click.echo(printable(message), err=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """A bar over bytes, that appears only on a terminal and only once the job proves long."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    # No refresh thread: scans fork.
    bar = progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
    )
    task = bar.add_task(title, total=None)
    next_refresh = time.monotonic() + _SECONDS_BEFORE_BAR
    with ExitStack() as shown:

        def report(done: int, total: int | None) -> None:
            nonlocal next_refresh
            if time.monotonic() >= next_refresh:
                if not bar.live.is_started:
                    shown.enter_context(bar)
                bar.update(task, completed=done, total=total, refresh=True)
                next_refresh = time.monotonic() + 0.1

        yield report
