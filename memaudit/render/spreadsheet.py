"""A report as CSV: a row for each scan, each of its needles, and each of their owners."""

import csv
import io
from collections.abc import Iterator

from memaudit.history.timeline import time_of
from memaudit.render.report import Report
from memaudit.result import Result
from memaudit.text import printable

_COLUMNS = (
    "row", "host", "captured_at", "boot_id", "verdict", "stale", "needle", "kind", "run", "channel",
    "seeded", "copies", "distinct", "fragments", "owner", "process", "count", "scanned_bytes",
    "doubts",
)  # fmt: skip


def render_csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for host in report.hosts:
        for result in host.results:
            scan = {
                "host": host.name,
                "captured_at": time_of(result).isoformat(timespec="seconds"),
                "boot_id": result.origin.boot_id,
                "verdict": result.verdict,
                "stale": str(host.stale).lower(),
            }
            for row in _rows(result):
                writer.writerow({name: _inert(value) for name, value in (scan | row).items()})
    return text.getvalue()


def _rows(result: Result) -> Iterator[dict[str, object]]:
    doubts = "; ".join(result.doubts)
    yield {"row": "scan", "scanned_bytes": result.coverage.scanned_bytes, "doubts": doubts}
    fields = "kind", "run", "channel", "seeded", "copies", "distinct", "fragments"
    for needle in result.needles:
        yield {"row": "needle", "needle": needle.name} | {f: getattr(needle, f) for f in fields}
    for owner in result.owners:
        held = {f: getattr(owner, f) for f in ("needle", "kind", "process", "count")}
        yield {"row": "owner", "owner": owner.label} | held


def _inert(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from taking a name for a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
