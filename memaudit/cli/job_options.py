"""The options that `schedule install` passes on to `daily`."""

import click

from memaudit.cli.options import PATH, Parsed, together
from memaudit.units import parse_duration


def _duration_as_typed(text: str) -> str:
    parse_duration(text)
    return text


job_options = together(
    click.option(
        "--settings",
        "settings_path",
        type=PATH,
        metavar="FILE",
        help="[default: /etc/memaudit/daily.toml]",
    ),
    click.option("--seed", metavar="PLAN", help="Seed this plan, unless that has been done."),
    click.option(
        "--seed-every",
        type=Parsed("duration", _duration_as_typed),
        help="Seed it again at this interval.",
    ),
    click.option(
        "--keep-images",
        type=click.IntRange(0),
        metavar="N",
        help="Capture an image after each scan, and keep the last N.",
    ),
)
