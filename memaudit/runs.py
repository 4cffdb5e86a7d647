"""Run records: what was seeded, when, and whether it arrived. A record holds no stamp."""

import os
import socket
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import msgspec

from memaudit import state
from memaudit.errors import MemauditError
from memaudit.files import read_record, write_atomically


class Seeding(msgspec.Struct, kw_only=True):
    """One channel of a run. Its stamps have the serials 0 to `stamps` - 1."""

    channel: str
    stamps: int
    proof: str | None = None
    """How we know that the stamps arrived. None: we do not know."""


class Skipped(msgspec.Struct):
    channel: str
    reason: str


class Run(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    run: str
    seeded_at: datetime
    host: str
    boot_id: str
    plan: str | None = None
    channels: list[Seeding] = []
    skipped: list[Skipped] = []

    @classmethod
    def begin(cls, plan: str | None = None) -> Self:
        while _record_path(run_id := os.urandom(4).hex()).exists():
            pass
        return cls(
            run=run_id,
            seeded_at=datetime.now(UTC),
            host=socket.gethostname(),
            boot_id=state.boot_id(),
            plan=plan,
        )

    def save(self) -> None:
        state.private_folder("runs")
        write_atomically(_record_path(self.run), msgspec.json.encode(self))

    def forget(self) -> None:
        _record_path(self.run).unlink(missing_ok=True)


def parse_run_id(text: str) -> str:
    run_id = text.strip().lower()
    if len(run_id) != 8 or run_id.strip("0123456789abcdef"):
        raise MemauditError(f"{text!r} is not a run: give the 8 hex digits that `seed` printed")
    return run_id


def find_run(run_id: str) -> Run | None:
    path = _record_path(run_id)
    return read_record(path, Run) if path.exists() else None


def all_runs() -> list[Run]:
    """Oldest first."""
    runs = (read_record(path, Run) for path in (state.home() / "runs").glob("*.json"))
    return sorted(runs, key=lambda run: run.seeded_at)


def _record_path(run_id: str) -> Path:
    return state.home() / "runs" / f"{run_id}.json"
