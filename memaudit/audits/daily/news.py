"""What in a daily scan is worth a mail."""

import os
from collections import Counter
from pathlib import Path

from memaudit import state
from memaudit.audits.daily.settings import Settings
from memaudit.files import write_atomically
from memaudit.history.known import Known, acknowledged, known_in
from memaudit.history.timeline import time_of
from memaudit.result import Needle, Result
from memaudit.text import counted
from memaudit.units import format_duration

_LINES_OF_A_KIND = 10


def unacknowledged(result: Result, settings: Settings) -> Counter[Known]:
    # A secret is known only by its line number, so an edit may make it another secret.
    edited = _last_change(Path(settings.secrets)) if settings.secrets else 0
    secrets = {each.name for each in result.needles if each.kind == "secret"}
    accepted = {
        known for known, at in acknowledged().items() if known.needle not in secrets or at >= edited
    }
    found = known_in(result)
    return Counter({known: count for known, count in found.items() if known not in accepted})


def _last_change(secrets: Path) -> float:
    """Moving or copying an older list into place keeps its mtime, and so does naming another."""
    record, path = state.private_folder() / "secrets-path", os.fsencode(secrets.resolve())
    is_first = not record.exists()
    if is_first or record.read_bytes() != path:
        write_atomically(record, path)
    if is_first:
        os.utime(record, (0, 0))
    status = secrets.stat()
    return max(status.st_mtime, status.st_ctime, record.stat().st_mtime)


def finding_lines(findings: Counter[Known]) -> list[str]:
    lines = [
        f"New finding {known.id}: {known.needle} in {known.program or 'no program'} "
        f"({known.kind}), {counted(count, 'time')}"
        for known, count in findings.most_common()
    ]
    hint = ["If that is as it should be: memaudit acknowledge ID"] if lines else []
    return _few(lines) + hint


def old_stamp_lines(result: Result, max_age: float | None) -> list[str]:
    if max_age is None:
        return []
    lines = []
    for needle in result.needles:
        if needle.found and needle.seeded_at:
            age = (time_of(result) - needle.seeded_at).total_seconds()
            if age > max_age:
                lines.append(
                    f"Old stamps: {needle.distinct:,} of {needle.name} are left after "
                    f"{format_duration(age)} (max_age is {format_duration(max_age)})"
                    f"{_main_holder(result, needle)}"
                )
    return _few(lines)


def _main_holder(result: Result, needle: Needle) -> str:
    owners = [each for each in result.owners if each.needle == needle.name]
    return f"; top owner: {max(owners, key=lambda each: each.count).label}" if owners else ""


def _few(lines: list[str]) -> list[str]:
    rest = len(lines) - _LINES_OF_A_KIND
    return lines[:_LINES_OF_A_KIND] + [f"... and {rest:,} more"] * (rest > 0)
