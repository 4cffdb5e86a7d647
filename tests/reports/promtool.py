"""Prometheus's own checker, unpacked from Debian's package so that no server is installed."""

import subprocess

from memaudit.lab.cache import cached
from memaudit.lab.debian import Archive


def promtool(*arguments, **options):
    root = cached("promtool", lambda root: Archive("bookworm").unpack(["prometheus"], root))
    command = [root / "usr/bin/promtool", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
