"""Run a shell script under one kind of trouble, and print as JSON how it ended and what it left.

    python disturb.py TROUBLE SECONDS SCRIPT

The script must end in `exec memaudit`. This file needs only Python, so that guests run it too.
"""

import ctypes
import json
import os
import re
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
PATIENCE = 240


def handles_signals(process):
    """Until then it is Python that starts, and nothing has been done."""
    caught = re.search(r"SigCgt:\t(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> signal.SIGTERM - 1 & 1


def run(trouble, seconds, script):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if trouble == "closed pipe":
        reader, pipes["stdout"] = os.pipe()
        os.close(reader)
    process = subprocess.Popen(["sh", "-c", script], start_new_session=True, **pipes)
    if trouble == "file limit":
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (64, 64))
    while process.poll() is None and not handles_signals(process):
        time.sleep(0.01)
    began = time.monotonic()
    if trouble.startswith("SIG"):
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=seconds)
        if process.returncode is None:
            # Ctrl-C reaches the whole group.
            (os.killpg if trouble == "SIGINT" else os.kill)(process.pid, signal.Signals[trouble])
    try:
        output, complaint = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return {"status": "hung", "stdout": "", "stderr": ""}
    return {
        "status": process.returncode,
        "seconds": time.monotonic() - began,
        "stdout": (output or b"").decode(errors="replace")[-2000:],
        "stderr": complaint.decode(errors="replace"),
    }


def strays():
    """Orphans become our children. Those that tidy up may outlive the command, but not for ever."""
    deadline = time.monotonic() + PATIENCE / 4
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0] or time.monotonic() < deadline:
            time.sleep(0.02)
    lists = Path("/proc/self/task").glob("*/children")
    pids = [int(pid) for each in lists for pid in each.read_text().split()]
    names = [Path(f"/proc/{pid}/comm").read_text().strip() for pid in pids]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    return names


def records():
    """Runs and scans. Raises if any file of the state is damaged."""
    home = Path(os.environ["MEMAUDIT_HOME"])
    for each in home.rglob("*.json"):
        json.loads(each.read_text())
    count = len(list(home.glob("runs/*.json")))
    if (home / "history.db").exists():
        with closing(sqlite3.connect(home / "history.db")) as history:
            assert history.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            if history.execute("PRAGMA user_version").fetchone()[0]:
                count += history.execute("SELECT count(*) FROM scans").fetchone()[0]
    return count


def main(trouble, seconds, script):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before = records()
    with ThreadPoolExecutor() as pool:
        copies = range(2 if trouble == "twice" else 1)
        endings = list(pool.map(lambda _: run(trouble, float(seconds), script), copies))
    print(json.dumps({"endings": endings, "strays": strays(), "recorded": records() - before}))


if __name__ == "__main__":
    main(*sys.argv[1:])
