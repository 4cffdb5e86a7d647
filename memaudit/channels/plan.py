"""Seeding plans: which channels get how many stamps."""

import importlib
from pathlib import Path
from typing import Protocol, cast

import msgspec

from memaudit import stamp
from memaudit.channels.job import Job
from memaudit.errors import MemauditError
from memaudit.files import read_toml
from memaudit.state import data_folder
from memaudit.units import format_size, parse_size

CHANNELS = ("ram", "tcp", "stdout")
_SIZE_LIMIT = stamp.SIZE << stamp.SERIAL_BITS


class Channel(Protocol):
    """A module of this package."""

    DEFAULT_SIZE: int

    def seed(self, job: Job) -> str | None:
        """Deliver the stamps, and return the proof that they arrived, if there is one."""


def load_channel(name: str) -> Channel:
    return cast(Channel, importlib.import_module(f"{__package__}.{name}"))


class Step(msgspec.Struct, forbid_unknown_fields=True):
    channel: str
    size: str | int | None = None

    def __post_init__(self) -> None:
        self.channel = self.channel.strip().lower()
        if self.channel not in CHANNELS:
            raise MemauditError(f"no channel is named {self.channel!r}: use {', '.join(CHANNELS)}")
        if not 0 < self.stamps <= 1 << stamp.SERIAL_BITS:
            raise MemauditError(f"a size must be from {stamp.SIZE} B to {format_size(_SIZE_LIMIT)}")

    @property
    def stamps(self) -> int:
        if self.size is None:
            return load_channel(self.channel).DEFAULT_SIZE // stamp.SIZE
        return parse_size(str(self.size)) // stamp.SIZE


class Plan(msgspec.Struct, forbid_unknown_fields=True):
    seed: list[Step]
    description: str = ""


def find_plan(name: str) -> Path:
    """A file of the user's, or else a shipped plan by its name."""
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    shipped = {path.stem: path for path in sorted(data_folder("stamps").glob("*.toml"))}
    if (stem := name.lower().removeprefix("stamps/").removesuffix(".toml")) in shipped:
        return shipped[stem]
    raise MemauditError(f"there is no plan {name!r}: give a TOML file, or {', '.join(shipped)}")


def load_plan(name: str) -> Plan:
    return read_toml(find_plan(name), Plan)
