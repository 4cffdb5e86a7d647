import os
import subprocess
import sys

import pytest

from memaudit.audits.daily import gentle
from memaudit.errors import MemauditError

HOLD_THE_LOCK = """
from memaudit.audits.daily import gentle
with gentle.only_one() as alone:
    print(alone, flush=True)
    input()
"""


@pytest.fixture
def holder():
    command = [sys.executable, "-c", HOLD_THE_LOCK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"True\n"
        yield process
        process.kill()


def test_jobs_never_overlap_and_a_killed_one_leaves_no_lock(holder):
    with gentle.only_one() as alone:
        assert not alone
    holder.kill()
    holder.wait()
    with gentle.only_one() as alone:
        assert alone


def test_a_job_that_hangs_for_a_day_is_news(holder, memaudit_home):
    os.utime(memaudit_home / "daily.lock", (0, 0))
    with pytest.raises(MemauditError, match="an earlier job has held"), gentle.only_one():
        pass


def test_the_rate_holds_and_a_stall_earns_no_burst(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(gentle, "time", clock := Clock())
    pace = gentle.rate_limiter(100)
    for done in range(50, 1001, 50):
        clock.now += 0.1
        pace(done, None)
    assert clock.now == pytest.approx(10)
    clock.now += 60
    pace(1100, None)
    pace(1200, None)
    assert clock.now == pytest.approx(71)


def test_the_delay_is_random_and_within_a_tenth_of_the_interval():
    delays = {gentle.start_delay(1800, 60) for _ in range(50)}
    assert len(delays) > 1
    assert max(delays) <= 6
    assert 0 <= gentle.start_delay(None, None) <= 1800
