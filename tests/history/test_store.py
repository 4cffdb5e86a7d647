import random
import resource
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from memaudit.errors import MemauditError
from memaudit.history import known
from memaudit.history.database import history_path, transaction
from memaudit.history.store import load_latest, load_results, record
from memaudit.history.timeline import time_of
from memaudit.result import Owner
from tests.reports.samples import FREE, RUN, busy_scan, process, scan, series

ROOT = Path(__file__).parents[2]
RECORD_FOR_EVER = """
import itertools, sys
from memaudit.history.store import record
from tests.reports.samples import busy_scan
for day in itertools.count(int(sys.argv[1])):
    record(busy_scan(day, runs=1, findings=20))
    print(day, flush=True)
"""


def start_recording(first_day, **options):
    command = [sys.executable, "-c", RECORD_FOR_EVER, str(first_day)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **options)


def assert_whole(results):
    assert all(len(each.needles) == 3 and each.owners and each.findings for each in results)


def test_a_result_comes_back_as_it_went_in():
    held = [(f"{RUN}/ram", FREE, 900), ("pem_key", process("sshd"), 2)]
    result = scan(0, held, tracers=[(7, 4096, FREE.label)], doubts=["one page was not read"])
    record(result)
    assert load_results() == [result]


def test_scans_are_ordered_by_capture_time_and_an_image_counts_once():
    first, second, third = series([30, 20, 10])
    for result in (third, first, second, first):
        record(result)
    assert load_results() == [first, second, third]


def test_another_list_of_secrets_does_not_replace_what_the_first_found():
    found, clean = scan(0, [("secret-1", FREE, 2)]), scan(0, [("secret-1", FREE, 0)])
    for result in (found, found, clean):
        result.needles[0].kind = "secret"
        record(result)
    assert [each.verdict for each in load_results()] == ["found", "clean"]


def test_a_list_that_finds_as_much_elsewhere_is_another_scan():
    results = [scan(0, [("secret-1", FREE, 1)]) for _ in range(2)]
    results[1].findings[0].address += 4096
    for result in results:
        result.needles[0].kind = "secret"
        record(result)
    assert len(load_results()) == 2


def test_a_plain_scan_does_not_replace_the_decayed_stamps_that_were_found():
    decayed, plain = (scan(0, [(f"{RUN}/ram", FREE, 0)]) for _ in range(2))
    decayed.needles[0].recovered, decayed.verdict = 900, "found"
    for result in (decayed, decayed, plain):
        record(result)
    assert [each.verdict for each in load_results()] == ["found", "clean"]


def test_a_reader_does_not_collide_with_the_first_writer():
    with transaction(write=True):
        assert load_results() == []


def test_the_history_is_private_and_reading_creates_nothing(memaudit_home):
    assert load_results() == []
    assert not memaudit_home.exists()
    record(scan())
    assert stat.S_IMODE(history_path().stat().st_mode) == 0o600
    assert stat.S_IMODE(memaudit_home.stat().st_mode) == 0o700


def test_revealed_bytes_are_never_kept():
    result = scan(0, [("secret-1", process("vault"), 1)])
    result.findings[0].revealed = "68 75 6e 74 65 72 32  hunter2"
    record(result)
    assert load_results()[0].findings[0].revealed is None
    assert result.findings[0].revealed


def test_the_latest_good_scan_outlasts_bad_ones():
    scans = [scan(0), scan(1), scan(2, doubts=["gap"]), scan(3, doubts=["gap"])]
    for result in [*scans, scan(4, host="beta")]:
        record(result)
    assert load_latest("alpha") == [scans[1], scans[3]]


def test_a_crowded_scan_stays_small_and_its_totals_exact():
    chance = random.Random(1)
    owners = [Owner(kind="file", label=chance.randbytes(300).hex()) for _ in range(2000)]
    held = [(f"{n % 20:08x}/ram", chance.choice(owners), n + 1) for n in range(10_000)]
    held.append(("pem_key", process("sshd"), 1))
    tracers = [(n * 977, chance.getrandbits(38), chance.choice(owners).label) for n in range(256)]
    record(scan())
    before = history_path().stat().st_size
    result = scan(1, held, tracers=tracers)
    record(result)
    assert history_path().stat().st_size - before < 100_000
    kept = load_results()[-1]
    for needle in result.needles:
        assert sum(o.count for o in kept.owners if o.needle == needle.name) == needle.copies
    assert kept.truncated
    assert "pem_key" in {each.needle for each in kept.findings}
    assert known.known_in(kept) == known.known_in(result)


@pytest.mark.slow
def test_a_kill_at_any_moment_loses_nothing():
    chance = random.Random(2)
    promised = 0
    for _ in range(6):
        with start_recording(len(load_results())) as writer:
            writer.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                writer.wait(chance.uniform(0, 0.05))
            writer.kill()
            promised += 1 + len(writer.stdout.readlines())
        results = load_results()
        assert len(results) >= promised
        assert_whole(results)


def test_a_failed_write_loses_nothing_and_says_why():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    writer = start_recording(0, stderr=subprocess.PIPE, preexec_fn=limit_files)
    promised, complaint = writer.communicate(timeout=120)
    assert "check its disk" in complaint
    assert len(load_results()) == len(promised.split()) > 0
    record(busy_scan(50, runs=1))
    assert_whole(load_results())


def test_a_later_version_is_left_alone():
    record(scan())
    with closing(sqlite3.connect(history_path())) as database:
        database.execute("PRAGMA user_version = 99")
    before = history_path().read_bytes()
    with pytest.raises(MemauditError, match="later release"):
        record(scan(1))
    assert history_path().read_bytes() == before


def test_a_damaged_file_is_named_and_not_replaced(memaudit_home):
    memaudit_home.mkdir()
    history_path().write_text("not a database" * 100)
    with pytest.raises(MemauditError, match=r"history\.db is damaged"):
        record(scan())
    assert history_path().read_text() == "not a database" * 100


def test_version_1_still_opens(memaudit_home):
    memaudit_home.mkdir()
    with closing(sqlite3.connect(history_path())) as database:
        database.executescript(Path(__file__).with_name("version-1.sql").read_text())
    record(scan(5))
    results = load_results()
    assert [time_of(each).day for each in results] == [1, 2, 6]
    assert [each.distinct for each in results[1].needles] == [40, None]
    assert results[1].needles[0].tracers[0].address == 4096
    assert list(known.acknowledged()) == [("pem_key", "sshd", "process")]
