"""What the tests of real schedules share."""

import os
import time

from memaudit.audits.trust import code_paths


def make_code_roots(guest):
    """The guest sees this checkout's real owners. Its changes stay on its own disk."""
    paths = [form for path in code_paths() for form in (path, path.resolve()) if form.exists()]
    parents = sorted({str(parent) for path in paths for parent in path.parents} - {"/", "/tmp"})
    if os.geteuid() != 0:
        weak = ["(", "!", "-user", "0", "-o", "-perm", "/022", ")", "!", "-type", "l"]
        roots = sorted(set(map(str, paths)))
        guest.output(["chown", "0", *parents])
        guest.output(["chmod", "go-w", *parents])
        guest.output(["find", *roots, *weak, "-exec", "chmod", "go-w", "{}", "+"], timeout=900)
        guest.output(["find", *roots, "!", "-user", "0", "-exec", "chown", "-h", "0", "{}", "+"])


def wait_until(guest, condition, seconds=400):
    deadline = time.monotonic() + seconds
    while guest.run(condition).status:
        assert time.monotonic() < deadline, f"still not true: {condition}"
        # Each look takes the processor from a job that runs at idle priority.
        time.sleep(3)


def wait_for_a_job(guest):
    """Each job ends by writing its metrics."""
    wait_until(guest, "test -e /scratch/memaudit.prom && ! grep -q POSIX /proc/locks")
    return guest.output("cat /scratch/memaudit.prom; rm /scratch/memaudit.prom")
