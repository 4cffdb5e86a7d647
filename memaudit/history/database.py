"""The history's SQLite file. Every use of it is one transaction."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from memaudit import state
from memaudit.errors import MemauditError

_SECONDS_TO_WAIT_FOR_A_WRITER = 60

# Entry N takes a history from version N to N + 1: append, and never edit.
_MIGRATIONS = (
    (
        """CREATE TABLE scans (
            id INTEGER PRIMARY KEY,
            fingerprint TEXT NOT NULL UNIQUE,
            host TEXT NOT NULL,
            boot_id TEXT,
            captured_at REAL NOT NULL, -- seconds since 1970
            verdict TEXT NOT NULL,
            complete INTEGER NOT NULL, -- the result has no doubts
            details BLOB NOT NULL      -- the rest of the result, as zlib-compressed JSON
        )""",
        """CREATE TABLE needles (
            scan INTEGER NOT NULL REFERENCES scans ON DELETE CASCADE,
            name TEXT NOT NULL,
            kind TEXT NOT NULL,
            run TEXT,
            channel TEXT,
            copies INTEGER NOT NULL,
            survivors INTEGER,
            details BLOB NOT NULL      -- the needle, its tracers and its findings, likewise
        )""",
        """CREATE TABLE owners (
            scan INTEGER NOT NULL REFERENCES scans ON DELETE CASCADE,
            needle TEXT NOT NULL,
            kind TEXT NOT NULL,
            label TEXT NOT NULL,
            count INTEGER NOT NULL,
            process TEXT,
            allocated INTEGER
        )""",
        """CREATE TABLE acknowledged (
            needle TEXT NOT NULL,
            program TEXT NOT NULL,
            kind TEXT NOT NULL,
            at REAL NOT NULL,
            PRIMARY KEY (needle, program, kind)
        )""",
        "CREATE INDEX needles_by_scan ON needles (scan)",
        "CREATE INDEX owners_by_scan ON owners (scan)",
    ),
)


def history_path() -> Path:
    return state.home() / "history.db"


@contextmanager
def transaction(*, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Reading a history that does not exist gives an empty one, and creates nothing."""
    path = history_path()
    if write and not path.exists():
        state.private_folder()
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    # A reader that set up an empty file would collide with the writer that has just made it.
    location = path if write or (path.exists() and path.stat().st_size) else ":memory:"
    try:
        with closing(sqlite3.connect(location, _SECONDS_TO_WAIT_FOR_A_WRITER)) as database:
            # EXTRA also syncs the folder, without which a power cut can undo the last commit.
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _migrate(database)
            yield database
            database.commit()
    except sqlite3.OperationalError as error:
        raise MemauditError(f"cannot use {path} ({error}): check its disk and owner") from None
    except sqlite3.DatabaseError as error:
        raise MemauditError(f"{path} is damaged ({error}): restore it, or move it away") from None


def _migrate(database: sqlite3.Connection) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise MemauditError(f"{history_path()} comes from a later release: upgrade memaudit")
    for reached, statements in enumerate(_MIGRATIONS[version:], start=version + 1):
        for statement in statements:
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {reached}")
