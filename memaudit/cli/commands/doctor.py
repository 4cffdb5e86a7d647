from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from memaudit.cli.options import json_option
from memaudit.cli.output import print_json

if TYPE_CHECKING:
    from rich.console import RenderableType

    from memaudit.remedies.doctor import Diagnosis

_STYLES = {"ok": "green", "weak": "bold red", "unknown": "bold yellow"}


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Say what this machine retains, and which settings would mend that.

    It reads settings and no memory, changes nothing, and needs no root.

    \b
    Example:
      memaudit doctor

    \b
    Exit codes:
      0 done, whatever it found   2 error
    """
    from memaudit.remedies.doctor import diagnose
    from memaudit.render.terminal import show

    diagnosis = diagnose()
    if as_json:
        print_json(diagnosis)
    else:
        show(*_describe(diagnosis))


def _describe(diagnosis: "Diagnosis") -> Iterator["RenderableType"]:
    from memaudit.render.terminal import plain, table

    yield plain(f"Linux {diagnosis.kernel}")
    for heading, obstacles in ("Collector", diagnosis.collectors), ("Channel", diagnosis.channels):
        names: dict[str, list[str]] = {}
        for name, obstacle in obstacles.items():
            names.setdefault(f"no: {obstacle}" if obstacle else "yes", []).append(name)
        yield table((heading, "Would work"), ((", ".join(v), k) for k, v in names.items()))
    rows = ((c.name, plain(c.status, _STYLES[c.status]), c.state) for c in diagnosis.checks)
    yield table(("Setting", "Status", "In effect"), rows)
    for check in diagnosis.checks:
        if check.retains:
            yield plain(f"{check.name} ({check.state})", "bold")
            yield plain(f"  Retains: {check.retains}")
        if check.remedy:
            yield plain(f"  To mend: {check.remedy}")
