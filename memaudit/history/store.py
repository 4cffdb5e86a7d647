"""Results into the history, and out again."""

import hashlib
import sqlite3
import zlib
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from memaudit.history.database import transaction
from memaudit.history.timeline import host_of, time_of
from memaudit.history.trim import trim
from memaudit.result import Finding, Needle, OwnerTotal, Result

_SCAN = msgspec.json.Decoder(Result)
_NEEDLE = msgspec.json.Decoder(tuple[Needle, list[Finding]])


def record(result: Result) -> None:
    """Add a result at its capture time. The same scan of the same image replaces itself."""
    places = {each.needle: each.address for each in reversed(result.findings)}
    result = trim(result)
    needles = sorted(_identity(each, places.get(each.name)) for each in result.needles)
    host, moment = host_of(result), time_of(result).timestamp()
    identity = host, moment, result.origin.name, needles
    fingerprint = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]
    details = _pack(replace(result, needles=[], owners=[], findings=[]))
    findings = defaultdict(list)
    for finding in result.findings:
        findings[finding.needle].append(finding)
    with transaction(write=True) as database:
        database.execute("DELETE FROM scans WHERE fingerprint = ?", (fingerprint,))
        scan = database.execute(
            "INSERT INTO scans VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            (fingerprint, host, result.origin.boot_id, moment, result.verdict, not result.doubts,
             details),
        ).lastrowid  # fmt: skip
        database.executemany(
            "INSERT INTO needles VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            ((scan, each.name, each.kind, each.run, each.channel, each.copies, each.distinct,
              _pack((each, findings[each.name]))) for each in result.needles),
        )  # fmt: skip
        database.executemany(
            "INSERT INTO owners VALUES (?, ?, ?, ?, ?, ?, ?)",
            ((scan, each.needle, each.kind, each.label, each.count, each.process, each.allocated)
             for each in result.owners),
        )  # fmt: skip


def _identity(needle: Needle, first_address: int | None) -> str:
    """Another list, other rules or a search without --decayed must not replace what one found."""
    if needle.found and (needle.kind != "stamp" or needle.recovered):
        return f"{needle.name} {needle.traces} {first_address}"
    return needle.name


def load_results() -> list[Result]:
    """Oldest first."""
    with transaction() as database:
        scans = database.execute("SELECT id, details FROM scans ORDER BY captured_at, id")
        return [_load(database, *scan) for scan in scans.fetchall()]


def load_latest(host: str) -> list[Result]:
    """A host's last complete scan and its last incomplete one, oldest first."""
    query = """SELECT id, details, max(captured_at) AS latest FROM scans WHERE host = ?
               GROUP BY complete ORDER BY latest"""
    with transaction() as database:
        scans = database.execute(query, (host,)).fetchall()
        return [_load(database, scan, details) for scan, details, _ in scans]


def series_ever_seen() -> set[str]:
    """The names of the stamp needles that any scan has found."""
    query = "SELECT DISTINCT name FROM needles WHERE kind = 'stamp' AND copies"
    with transaction() as database:
        return {name for (name,) in database.execute(query)}


def recorded_runs() -> set[str]:
    with transaction() as database:
        return {run for (run,) in database.execute("SELECT run FROM needles WHERE run NOT NULL")}


def forget_run(run_id: str) -> None:
    with transaction(write=True) as database:
        database.execute(
            "DELETE FROM owners WHERE needle IN (SELECT name FROM needles WHERE run = ?)", (run_id,)
        )
        database.execute("DELETE FROM needles WHERE run = ?", (run_id,))


def _pack(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value))


def _load(database: sqlite3.Connection, scan: int, details: bytes) -> Result:
    needles = database.execute("SELECT details FROM needles WHERE scan = ? ORDER BY rowid", (scan,))
    try:
        result = _SCAN.decode(zlib.decompress(details))
        for (packed,) in needles:
            needle, findings = _NEEDLE.decode(zlib.decompress(packed))
            result.needles.append(needle)
            result.findings += findings
    except (zlib.error, msgspec.DecodeError) as error:
        raise sqlite3.DatabaseError(f"scan {scan}: {error}") from None
    if result.verdict == "found" and not any(each.found for each in result.needles):
        result.notes.append("what was found belongs to a run that has since been forgotten")
    owners = database.execute("SELECT * FROM owners WHERE scan = ? ORDER BY rowid", (scan,))
    result.owners = [
        OwnerTotal(
            needle=needle,
            kind=kind,
            label=label,
            count=count,
            process=process,
            allocated=None if allocated is None else bool(allocated),
        )
        for _, needle, kind, label, count, process, allocated in owners
    ]
    return result
