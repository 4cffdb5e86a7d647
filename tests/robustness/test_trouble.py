"""Each command killed at a random moment, on a full disk, into a closed pipe, and twice at once."""

import json
import os
import random
import re
import shlex
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from memaudit.units import GIB, MIB
from tests.builders import stamps
from tests.conftest import COMMAND
from tests.daily.guests import make_code_roots
from tests.retention.trials import WRITTEN, armed_trial, memory_with

pytestmark = pytest.mark.extended

DISTURB = Path(__file__).with_name("disturb.py")
SIGNALS = ["SIGINT", "SIGTERM", "SIGKILL"]
CRASH = re.compile("Traceback|internal error|Exception ignored|Fatal Python")


class Case(NamedTuple):
    script: str
    status: int = 0
    """When nothing disturbs it."""
    records: int = 0
    """How many runs and scans it adds to the state."""
    before: str = ":"
    after: str = ":"
    """Must succeed however the command ended. `$trouble` says how it was disturbed."""


def whole_page(name):
    return f"test ! -e {name} || tail -n 1 {name} | grep -q '</html>'"


WHOLE_IMAGE = """test ! -e out.lime || grep -q $(sha256sum <out.lime | cut -c-64) out.lime.*.json"""
UNPRIVILEGED = {
    "seed": Case(
        "exec memaudit seed -c ram -c tcp -c tty -c file --size 8MiB --folder .", records=1
    ),
    "scan": Case(
        "ln image $$.raw; exec memaudit scan $$.raw --rules all --record --html page.html",
        status=1,
        records=1,
        before="rm -f page.html *.raw",
        after=whole_page("page.html"),
    ),
    "verify": Case(
        "exec memaudit verify --scope process --canary file:$$.key -- sh -c 'read x <$0' $$.key",
        status=1,
        before="rm -f *.key",
        after='test "$trouble" = SIGKILL || ! ls *.key',
    ),
    "report": Case(
        "exec memaudit report -o page.html",
        before="test -e state/history.db || memaudit scan image --record || test $? = 1",
        after=whole_page("page.html"),
    ),
    "retention check": Case(
        "exec memaudit retention check aged --html page.html", 1, after=whole_page("page.html")
    ),
}
SYMBOLS = Case(
    "exec memaudit symbols memory.elf -o symbols",
    before="rm -rf symbols",
    after='for each in symbols/*; do test ! -e $each || test $(tail -c 1 $each) = "}"; done',
)
LAB_RUN = Case(
    "TMPDIR=$PWD exec memaudit lab run plan.toml --memory 256MiB --via qemu -o results",
    status=1,
    before="""rm -rf results memaudit-lab-*; echo 'seed = [{channel = "ram"}]' >plan.toml""",
    after='test "$trouble" = SIGKILL || ! ls -d memaudit-lab-*',
)
PRIVILEGED = {
    "capture": Case("exec memaudit capture out.lime", before="rm -f out.*", after=WHOLE_IMAGE),
    "capture with LiME": Case(
        "exec memaudit capture --via lime out.lime", before="rm -f out.*", after=WHOLE_IMAGE
    ),
    "scan": Case("exec memaudit scan --record --no-owners", status=1, records=1),
    "verify": Case("exec memaudit verify -- sleep 1", status=1),
    "daily": Case(
        "exec memaudit daily --now --settings daily.toml",
        records=1,
        before="""echo 'metrics_file = "metrics.prom"' >daily.toml""",
        after="test ! -e metrics.prom || grep -q daily_exit_status metrics.prom",
    ),
    "schedule install": Case(
        "exec memaudit schedule install --via cron",
        before="rm -rf /etc/cron.d/memaudit /etc/memaudit",
        after="test ! -e /etc/cron.d/memaudit || grep -q ^@reboot /etc/cron.d/memaudit",
    ),
    "retention arm": Case(
        "exec memaudit retention arm --size 8MiB --json",
        records=1,
        after="test $(ls state/retention/*.json | wc -l) -le 1",
    ),
    "wipe": Case(
        "exec memaudit wipe --yes --swap",
        status=1,
        before="grep -q vdb /proc/swaps || swapon /dev/vdb",
        after='test "$trouble" = SIGKILL || grep -q vdb /proc/swaps',
    ),
    "private": Case("exec memaudit private -- sleep 1"),
}
NOTHING_LOADED = "test ! -e /sys/module/lime && ! ls -d /sys/fs/cgroup/memaudit*"
FILL_THE_DISK = """
mkdir /scratch/filler; sync; n=0
for size in 256M 16M 1M 64K 4K; do
    while fallocate -l $size /scratch/filler/$((n += 1)) 2>/dev/null; do :; done
done
"""


def attempt(shell, case, trouble, seconds=0.0):
    """How it ended, after the checks that hold for any ending."""
    shell(case.before)
    disturb = shlex.join(["python", "-S", str(DISTURB), trouble, str(seconds), case.script])
    if trouble == "full disk":
        disturb = f"{FILL_THE_DISK}{disturb}; status=$?; rm -r /scratch/filler; exit $status"
    seen = json.loads(shell(disturb))
    story = f"{trouble} after {seconds:.2f} s: {seen}"
    print(story)
    assert seen["strays"] == [], story
    number = signal.Signals[trouble] if trouble in SIGNALS else None
    # A command that runs another passes the signal on, and then its status or a doubt.
    allowed = {case.status, 2, *((3, -number, 128 + number) if number else ())}
    for ending in seen["endings"]:
        assert ending["status"] in allowed, story
        assert not CRASH.search(ending["stderr"]), story
        assert "CLEAN" not in ending["stdout"], story
        assert ending["status"] != 2 or re.search("memaudit: |Could not", ending["stderr"]), story
    finished = sum(
        each["status"] == case.status and "does nothing" not in each["stderr"]
        for each in seen["endings"]
    )
    assert finished or trouble not in ("none", "twice"), story
    assert seen["recorded"] >= case.records * max(finished, trouble == "closed pipe"), story
    shell(f"trouble='{trouble}'; {case.after}")
    return seen["endings"][0]


def put_through(shell, case, troubles, seed):
    rng = random.Random(seed)
    seconds = attempt(shell, case, "none")["seconds"]
    for trouble in troubles:
        ending = attempt(shell, case, trouble, seconds * rng.random() if trouble in SIGNALS else 0)
        if trouble == "closed pipe":
            # The first run filled the caches, so kills that are timed by it would come too late.
            seconds = min(seconds, ending["seconds"])


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMAUDIT_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", str(COMMAND.parent), prepend=os.pathsep)

    def shell(script):
        done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (script, done.stderr)
        return done.stdout

    return shell


@pytest.fixture(scope="module")
def guest(boot_for_module):
    guest = boot_for_module(
        memory=256 * MIB, disk_size=GIB, disks=[8 * MIB], lime=True, packages=["cron"]
    )
    make_code_roots(guest)
    guest.output("mkswap /dev/vdb && mkdir -p /etc/cron.d")
    # With these stamps in memory, any `clean` is false.
    guest.output("memaudit seed -c stdout --size 64KiB >/dev/shm/held")
    return guest


@pytest.mark.parametrize("name", UNPRIVILEGED)
def test_without_root(here, tmp_path, name):
    (tmp_path / "image").write_bytes(bytes(32 * MIB) + stamps(9))
    (tmp_path / "aged").write_bytes(memory_with(WRITTEN))
    armed_trial()
    troubles = ["twice", "file limit", "closed pipe", *SIGNALS * 6]
    put_through(here, UNPRIVILEGED[name], troubles, name)


@pytest.mark.guest
def test_a_lab_run(here):
    put_through(here, LAB_RUN, ["file limit", "closed pipe", *SIGNALS], "lab")


def test_symbols(here, guest, tmp_path):
    guest.dump(tmp_path / "memory.elf")
    put_through(here, SYMBOLS, ["twice", "file limit", "closed pipe", *SIGNALS], "symbols")


@pytest.mark.parametrize("name", PRIVILEGED)
def test_as_root(guest, name):
    def shell(script):
        enter = "mkdir -p work; cd work; export MEMAUDIT_HOME=$PWD/state"
        return guest.output(f"{enter}\n{script}", timeout=600)

    guest.output("rm -rf work filler; swapoff -a")
    troubles = ["twice", "full disk", "closed pipe", *SIGNALS]
    case = PRIVILEGED[name]
    put_through(shell, case._replace(after=f"({case.after}) && {NOTHING_LOADED}"), troubles, name)
