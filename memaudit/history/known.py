"""Rule and secret findings as the user knows them from day to day, and their acknowledgement."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from memaudit.history.database import transaction
from memaudit.history.trim import stamp_names
from memaudit.result import Result


class Known(NamedTuple):
    """No pid and no address: those change with every restart."""

    needle: str
    program: str
    kind: str

    @property
    def id(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:8]


def known_in(result: Result) -> Counter[Known]:
    stamps = stamp_names(result)
    counts: Counter[Known] = Counter()
    for owner in result.owners:
        if owner.needle not in stamps:
            counts[Known(owner.needle, owner.process or "", owner.kind)] += owner.count
    return counts


def last_seen() -> dict[Known, float]:
    """Everything that any recorded scan found."""
    query = """SELECT needle, coalesce(process, '') AS program, kind, max(captured_at)
               FROM owners JOIN scans ON scans.id = scan
               WHERE needle IN (SELECT name FROM needles WHERE kind != 'stamp')
               GROUP BY needle, program, kind"""
    return _times(query)


def acknowledged() -> dict[Known, float]:
    """With the time of each acknowledgement."""
    return _times("SELECT needle, program, kind, at FROM acknowledged")


def acknowledge(findings: Iterable[Known]) -> None:
    with transaction(write=True) as database:
        rows = ((*each, time.time()) for each in findings)
        database.executemany("INSERT OR REPLACE INTO acknowledged VALUES (?, ?, ?, ?)", rows)


def withdraw(findings: Iterable[Known]) -> None:
    with transaction(write=True) as database:
        statement = "DELETE FROM acknowledged WHERE needle = ? AND program = ? AND kind = ?"
        database.executemany(statement, findings)


def _times(query: str) -> dict[Known, float]:
    with transaction() as database:
        return {Known(*row[:3]): row[3] for row in database.execute(query)}
