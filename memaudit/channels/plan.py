"""Seeding plans: which channels get how many stamps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from memaudit import stamp
from memaudit.channels.catalogue import CHANNELS, MACHINE_CHANNELS, load_channel
from memaudit.errors import MemauditError
from memaudit.files import read_toml
from memaudit.state import data_folder
from memaudit.units import format_size, parse_size

Table = TypeVar("Table", bound=msgspec.Struct)

ALL = "all"
FOLDER_CHANNELS = ("file", "vm", ALL)
_SIZE_LIMIT = stamp.SIZE << stamp.SERIAL_BITS


class Step(msgspec.Struct, forbid_unknown_fields=True):
    channel: str
    size: str | int | None = None
    crash: bool = False
    """The application is killed, and does not exit."""
    optional: bool = False
    """Skip the channel if this machine lacks it."""
    folder: str | None = None
    """Where `file` and `vm` keep their file."""

    def __post_init__(self) -> None:
        self.channel = self.channel.strip().lower()
        if self.channel not in (*CHANNELS, ALL):
            choices = ", ".join(sorted(CHANNELS))
            raise MemauditError(f"no channel is named {self.channel!r}: use {choices} or {ALL}")
        if self.size is not None and not 0 < self.stamps <= 1 << stamp.SERIAL_BITS:
            raise MemauditError(f"a size must be from {stamp.SIZE} B to {format_size(_SIZE_LIMIT)}")
        if self.folder is not None and self.channel not in FOLDER_CHANNELS:
            raise MemauditError(f"{self.channel} takes no folder: only file and vm do")

    @property
    def stamps(self) -> int:
        if self.size is None:
            return load_channel(self.channel).DEFAULT_SIZE // stamp.SIZE
        return parse_size(str(self.size)) // stamp.SIZE


class Plan(msgspec.Struct, forbid_unknown_fields=True):
    seed: list[Step]
    description: str = ""


def expand(steps: Sequence[Step]) -> list[Step]:
    """Replace `all` with an optional step for each channel that no other step names."""
    names = [step.channel for step in steps]
    if not names:
        raise MemauditError("there is nothing to seed: name a channel")
    expanded = []
    for step in steps:
        if names.count(step.channel) > 1:
            raise MemauditError(f"the channel {step.channel} is named twice: name it once")
        if step.channel != ALL:
            expanded.append(step)
            continue
        for name in (name for name in MACHINE_CHANNELS if name not in names):
            folder = step.folder if name in FOLDER_CHANNELS else None
            expanded.append(replace(step, channel=name, optional=True, folder=folder))
    return expanded


def find_plan(name: str) -> Path:
    """A file of the user's, or else a shipped plan by its name."""
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    shipped = {path.stem: path for path in sorted(data_folder("stamps").glob("*.toml"))}
    if (stem := name.lower().removeprefix("stamps/").removesuffix(".toml")) in shipped:
        return shipped[stem]
    raise MemauditError(f"there is no plan {name!r}: give a TOML file, or {', '.join(shipped)}")


def load_plan(name: str) -> Plan:
    path = find_plan(name)
    document = read_toml(path, dict[str, Any])
    if isinstance(tables := document.get("seed"), list):
        for number, table in enumerate(tables, start=1):
            _convert(table, Step, f"{path}: [[seed]] number {number}")
    plan = _convert(document, Plan, str(path))
    try:
        expand(plan.seed)
    except MemauditError as error:
        raise MemauditError(f"{path}: {error}") from None
    return plan


def _convert(table: object, model: type[Table], where: str) -> Table:
    keys = model.__struct_fields__
    try:
        if isinstance(table, dict) and (unknown := [key for key in table if key not in keys]):
            raise MemauditError(f"no key is named {unknown[0]!r}: use {', '.join(keys)}")
        return msgspec.convert(table, model)
    except (msgspec.ValidationError, MemauditError) as error:
        raise MemauditError(f"{where}: {error}") from None
