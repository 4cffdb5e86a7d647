"""The history by run: each run's record, with what the scans have found of it."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from memaudit.history.movement import Movement, Tenure, follow
from memaudit.history.store import load_results
from memaudit.history.timeline import Curve, curves, reboots
from memaudit.result import Result
from memaudit.runs import Run, all_runs


class RunHistory(msgspec.Struct, kw_only=True):
    run: str
    record: Run | None
    """None for a run that was seeded on another machine."""
    reboots: list[datetime]
    curves: list[Curve]
    movements: list[Movement]
    tenures: list[Tenure]


def run_histories(only: str | None = None) -> list[RunHistory]:
    """Oldest first."""
    records = {run.run: run for run in all_runs()}
    scans: dict[str, list[Result]] = {run_id: [] for run_id in records}
    for result in load_results():
        for run_id in {each.run for each in result.needles if each.run}:
            own = [each for each in result.needles if each.run == run_id]
            scans.setdefault(run_id, []).append(replace(result, needles=own))
    return [
        _history(run_id, records.get(run_id), results)
        for run_id, results in scans.items()
        if only in (None, run_id)
    ]


def _history(run_id: str, record: Run | None, results: list[Result]) -> RunHistory:
    movements, tenures = follow(results) if results else ([], [])
    return RunHistory(
        run=run_id,
        record=record,
        reboots=reboots(results),
        curves=curves(results),
        movements=movements,
        tenures=tenures,
    )
