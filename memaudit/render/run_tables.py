"""Runs and their history as tables for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from memaudit.history.run_history import RunHistory
from memaudit.render.terminal import plain, show, table
from memaudit.render.words import format_time, half_life
from memaudit.units import format_duration

_TENURES_SHOWN = 15


def show_runs(histories: list[RunHistory]) -> None:
    show(
        table(("Run", "Seeded at", "Channels", ">Seeded", ">Left", ">Scans"), map(_row, histories))
    )


def _row(history: RunHistory) -> tuple[object, ...]:
    record, curves = history.record, history.curves
    return (
        history.run,
        format_time(record.seeded_at) if record else None,
        ", ".join(each.channel for each in (record.channels if record else curves)),
        sum(each.stamps for each in record.channels) if record else None,
        sum(each.left for each in curves) if curves else None,
        max((len(each.points) for each in curves), default=0),
    )


def show_run(history: RunHistory) -> None:
    if record := history.record:
        show(
            plain(f"Run {record.run}, seeded on {record.host} at {format_time(record.seeded_at)}"),
            table(
                ("Channel", ">Seeded", "Proof of delivery"),
                ((each.channel, each.stamps, each.proof) for each in record.channels),
            ),
        )
    else:
        show(plain(f"Run {history.run}, of which this machine has no record"))
    show(*_scans(history) if history.curves else [plain("No recorded scan has counted it yet.")])


def _scans(history: RunHistory) -> Iterator[RenderableType]:
    columns = [{point.at: point for point in curve.points} for curve in history.curves]
    rows = []
    for moment in sorted({moment for column in columns for moment in column}):
        points = [column.get(moment) for column in columns]
        remarks = ["after a reboot"] * (moment in history.reboots)
        remarks += ["incomplete"] * any(each and not each.complete for each in points)
        counts = (each and each.distinct for each in points)
        rows.append((format_time(moment), *counts, ", ".join(remarks)))
    yield table(("Scan", *(f">{curve.channel}" for curve in history.curves), ""), rows)
    for curve in history.curves:
        yield plain(f"Half-life in {curve.channel}: {half_life(curve)}")
    if history.movements:
        moves = ((each.needle, each.stayed, each.moved) for each in history.movements)
        yield table(("Sample of", ">Stayed put", ">Moved"), moves)
        tenures = (
            (each.owner, each.stamps, each.still_held, format_duration(each.longest_seconds))
            for each in history.tenures[:_TENURES_SHOWN]
        )
        yield table(("Held by", ">Followed", ">Still held", ">Longest, at least"), tenures)
