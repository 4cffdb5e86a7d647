"""Retention trials: what was armed, what happened to the machine, and what was left."""

from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from memaudit import state
from memaudit.errors import MemauditError
from memaudit.files import read_record, write_atomically
from memaudit.ranges import Range
from memaudit.result import Origin, Verdict

Event = Literal["warm", "kexec", "soft-off", "power-cut"]
Fate = Literal[
    "unread", "intact", "decayed", "scrambled", "ground", "cleared", "overwritten", "random"
]
RETAINED: tuple[Fate, ...] = ("intact", "decayed", "scrambled")


class Hardware(msgspec.Struct, kw_only=True):
    board: str | None = None
    firmware: str | None = None
    dimms: list[str] = []


class Boot(msgspec.Struct, kw_only=True):
    """What bears on a trial in one boot. None: not known."""

    boot_id: str | None = None
    kernel: str | None = None
    zeroes_free_pages: bool | None = None
    mor: str | None = None


class Stretch(Range, frozen=True):
    fate: Fate


class MapCell(msgspec.Struct, array_like=True):
    """The same number of tested pages each, from `address` on."""

    address: int
    fate: Fate
    """The commonest, unless some pages were retained."""
    error_rate: float | None


class Mask(msgspec.Struct, kw_only=True):
    period: int
    """The bytes after which it repeats."""
    error_rate: float
    """Of the bits under it."""


class Measurement(msgspec.Struct, kw_only=True):
    """The rates are over the pages that are intact or decayed."""

    origin: Origin
    live: bool
    boot: Boot
    still_reserved: bool
    doubts: list[str] = []
    notes: list[str] = []
    intact: int
    recovered: int
    """Stamps recognised one by one, the intact ones included."""
    moved: bool = False
    """They were recognised only at other addresses than their own."""
    bit_error_rate: float | None = None
    one_to_zero: float | None = None
    """As a share of the bits that were written as 1."""
    zero_to_one: float | None = None
    faint_error_rate: float | None = None
    """Of the pages that are unrecognisable alone, if together they beat chance."""
    mask: Mask | None = None
    bytes_by_fate: dict[Fate, int]
    ranges: list[Stretch]
    truncated: bool = False
    cell_size: int
    cells: list[MapCell]

    @property
    def overall_error_rate(self) -> float | None:
        """By whichever evidence there is."""
        masked = self.mask.error_rate if self.mask else None
        rates = self.bit_error_rate, masked, self.faint_error_rate
        return next((rate for rate in rates if rate is not None), None)

    def share(self, *fates: Fate) -> float:
        sizes = self.bytes_by_fate
        return sum(sizes.get(fate, 0) for fate in fates) / sum(sizes.values())


class Trial(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    run: str
    verdict: Verdict | None = None
    """None until it is checked."""
    summary: str = "Armed, and not checked yet."
    doubts: list[str] = []
    host: str
    armed_at: datetime
    method: Literal["reserved", "free"]
    size: int
    stamps: int
    span: Range
    """From the first tested address to the last."""
    hardware: Hardware
    boot: Boot
    event: Event | None = None
    restarted_itself: bool = False
    """memaudit brought the event about, right after arming."""
    off_seconds: float | None = None
    temperature: float | None = None
    """In degrees Celsius."""
    notes: list[str] = []
    pending: list[float] = []
    """The rest of its series: seconds switched off, or 0 for a warm reboot."""
    measurement: Measurement | None = None

    @property
    def status(self) -> str:
        return self.verdict or "armed"

    def path(self, suffix: str = ".json") -> Path:
        return state.private_folder("retention") / f"{self.run}{suffix}"

    def save(self) -> None:
        write_atomically(self.path(), msgspec.json.encode(self))


def load_trials() -> list[Trial]:
    """Oldest first."""
    trials = (read_record(path, Trial) for path in (state.home() / "retention").glob("*.json"))
    return sorted(trials, key=lambda trial: trial.armed_at)


def find_trial(run: str | None) -> Trial:
    """The latest, if no run is named."""
    if trials := [each for each in load_trials() if run in (None, each.run)]:
        return trials[-1]
    which = f"trial {run}" if run else "trial"
    raise MemauditError(f"{state.home()} holds no {which}: run `memaudit retention arm`, as root")
