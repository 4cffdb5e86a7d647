"""From seeding to `runs`, with real stamps in image files."""

import json
import os
import sqlite3
import zlib
from contextlib import closing

import pytest

from memaudit import stamp
from memaudit.history.database import history_path

pytestmark = pytest.mark.slow
STAMPS = 2048


@pytest.fixture
def run(memaudit, tmp_path):
    """Three images an hour apart: all the stamps, the first half of them moved, and none."""
    seeded = memaudit("seed", "-c", "stdout", "--size", "64KiB", "--json", text=False)
    stamps = seeded.stdout
    contents = stamps, bytes(4096) + stamps[: len(stamps) // 2], bytes(4096)
    for hour in (2, 0, 1):
        image = tmp_path / f"{hour}.raw"
        image.write_bytes(contents[hour])
        later = image.stat().st_mtime + 3600 * (hour + 1)
        os.utime(image, (later, later))
        assert memaudit("scan", image, "--record").returncode in (0, 1)
    return json.loads(seeded.stderr)["run"]


def test_a_run_is_listed_shown_and_forgotten(memaudit, run):
    assert f"{STAMPS:,}" in next(row for row in memaudit("runs").stdout.splitlines() if run in row)
    shown = json.loads(memaudit("runs", "show", run.upper(), "--json").stdout)
    assert [each["distinct"] for each in shown["curves"][0]["points"]] == [STAMPS, STAMPS // 2, 0]
    assert shown["movements"][0]["stayed"] == 0 < shown["movements"][0]["moved"]
    assert "Stayed put" in memaudit("runs", "show", run).stdout

    with closing(sqlite3.connect(history_path())) as database:
        blobs = database.execute("SELECT details FROM scans UNION SELECT details FROM needles")
        kept = history_path().read_bytes() + b"".join(zlib.decompress(blob) for (blob,) in blobs)
    assert stamp.PREFIX not in kept

    refused = memaudit("runs", "forget", run, "00000000")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert memaudit("runs", "forget", run).returncode == 0
    assert json.loads(memaudit("runs", "--json").stdout)["runs"] == []
    report = memaudit("report", "--json").stdout
    assert run not in report
    assert "since been forgotten" in report
