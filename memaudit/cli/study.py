"""`memaudit lab study`."""

from pathlib import Path
from typing import Literal

import click

from memaudit.cli.options import DURATION, PATH, json_option
from memaudit.cli.output import print_json, say

_STUDIES = ("lifetime", "remedies", "erasure", "dedup")


@click.command("study")
@click.argument("name", metavar="NAME", type=click.Choice(_STUDIES, case_sensitive=False))
@click.option("--setting", "settings", metavar="NAME", multiple=True, help="Only this column.")
@click.option("--row", "rows", metavar="NAME", multiple=True, help="Only this channel or scenario.")
@click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    default=3,
    show_default=True,
    help="Guests for each setting.",
)
@click.option(
    "--duration", type=DURATION, default="8m", show_default=True, help="Of lifetime's workload."
)
@click.option("-o", "--output", type=PATH, metavar="FOLDER", help="By default study-NAME.")
@json_option
def study(
    name: str,
    settings: tuple[str, ...],
    rows: tuple[str, ...],
    repeats: int,
    duration: float,
    output: Path | None,
    as_json: bool,
    kernel: str,
    accel: Literal["tcg", "kvm"],
) -> str | None:
    """Measure a matrix of settings, and give a table and a page.

    NAME is lifetime, remedies, erasure or dedup. The same command resumes an interrupted study.

    \b
    Example:
      memaudit lab study remedies --setting defaults --setting wipe --repeats 1

    \b
    Exit codes:
      0 the study ran   1 erasure missed its pass mark   2 error
    """
    import importlib

    from memaudit.lab.studies.study import Conditions, run_study
    from memaudit.render.study import describe
    from memaudit.render.terminal import show

    chosen = importlib.import_module(f"memaudit.lab.studies.{name}").STUDY
    conditions = Conditions(
        study=name,
        kernel=kernel,
        accel=accel,
        rows=sorted({row.lower() for row in rows}),
        duration=duration,
    )
    folder = output or Path(f"study-{name}")
    findings = run_study(chosen, conditions, [each.lower() for each in settings], repeats, folder)
    say(f"The page is {folder / 'study.html'}")
    if as_json:
        print_json(findings)
    else:
        show(*describe(findings))
    return "found" if findings.passed is False else None
