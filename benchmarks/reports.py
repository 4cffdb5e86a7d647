"""How long a year's history and a fleet take to render, and how fast the history grows."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import msgspec

from benchmarks.measuring import MEMAUDIT, best
from memaudit.history.database import history_path
from memaudit.history.store import record
from memaudit.history.trim import trim
from tests.reports.samples import busy_scan

DAYS = 365
HOSTS = 1000


def measure(title: str, page: Path, *saved: Path) -> None:
    seconds = best(MEMAUDIT, "report", "-o", page, *saved).seconds
    print(f"{title}: {seconds:.2f} s, {page.stat().st_size / 1e6:.2f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, MEMAUDIT_HOME=name):
        folder = Path(name)
        for day in range(DAYS):
            record(busy_scan(day, runs=day // 7 + 1))
        print(f"History: {history_path().stat().st_size / DAYS / 1e3:.0f} KB a scan")
        measure(f"{DAYS} daily scans, seeded weekly", folder / "year.html")
        saved = [folder / f"host-{number}.json" for number in range(HOSTS)]
        for path in saved:
            path.write_bytes(msgspec.json.encode(trim(busy_scan(10, runs=2, host=path.stem))))
        measure(f"{HOSTS:,} hosts", folder / "fleet.html", *saved)


if __name__ == "__main__":
    main()
