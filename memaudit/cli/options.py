"""Options and value types that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from memaudit.errors import MemauditError
from memaudit.units import parse_duration, parse_size

F = TypeVar("F", bound=Callable[..., object])


class Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except MemauditError as error:
            self.fail(str(error), param, ctx)


SIZE = Parsed("size", parse_size)
DURATION = Parsed("duration", parse_duration)
PATH = click.Path(path_type=Path, readable=False)

page_option = click.option(
    "--html", type=PATH, metavar="FILE", help="Also write the result as a page."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator. Help lists them in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
