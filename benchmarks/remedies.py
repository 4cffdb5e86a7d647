"""What clearing on free costs, and how long a private session takes to end."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from unittest import mock

from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.remedies.private.preload import scrub_library
from memaudit.units import MIB

REPEATS = 9

OBJECTS = """
import json
for _ in range(6):
    rows = [{"id": n, "name": str(n) * 5, "tags": [n, str(n)]} for n in range(30_000)]
    json.loads(json.dumps(rows))
"""
HASHES = 'for (1..6) { my %h = map { $_, [$_, "x" x ($_ % 200)] } 1..60_000 }'
NOTHING_ELSE = """
#include <stdlib.h>
int main(void) {
    static void *volatile held[4096];
    for (unsigned n = 0; n < 20000000; n++) {
        unsigned slot = n * 2654435761u >> 20;
        free(held[slot]);
        held[slot] = malloc(16 + n % 240);
    }
}
"""
# The end is timed on the same clock, by a shell that starts nothing to read it.
HOLD_2_GIB = """
import mmap, os
memory = mmap.mmap(-1, 2 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
print(open("/proc/uptime").read().split()[0], flush=True)
os._exit(0)
"""


def cpu_seconds(command: list[str | Path], preload: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    variables = {"LD_PRELOAD": preload, "PYTHONMALLOC": "malloc"}
    subprocess.run(command, env=os.environ | variables, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def clearing_on_free(folder: Path) -> None:
    library, loop = str(scrub_library()), folder / "loop"
    subprocess.run(["cc", "-O2", "-xc", "-o", loop, "-"], input=NOTHING_ELSE.encode(), check=True)
    workloads: dict[str, list[str | Path]] = {
        "Python objects and JSON, all on malloc": [sys.executable, "-c", OBJECTS],
        "Perl hashes": ["perl", "-e", HASHES],
        "malloc and free, and nothing else": [loop],
    }
    for title, command in workloads.items():
        pairs = [(cpu_seconds(command, ""), cpu_seconds(command, library)) for _ in range(REPEATS)]
        # Other work on the machine only ever adds time.
        plain, cleared = map(min, zip(*pairs, strict=True))
        print(f"{title}: {plain:.2f} s of CPU, {cleared / plain - 1:+.1%} cleared")


def ending_a_session() -> None:
    with Guest(GuestSpec(memory=2560 * MIB, append="init_on_free=1")) as guest:
        (guest.shared / "hold.py").write_text(HOLD_2_GIB)

        def seconds_to_end(wrapper: str) -> float:
            script = f"{wrapper} python3 /shared/hold.py; read now _ </proc/uptime; echo $now"
            began, ended = map(float, guest.output(script, timeout=900).split())
            return ended - began

        pairs = [
            (seconds_to_end(""), seconds_to_end("memaudit private --")) for _ in range(REPEATS)
        ]
    plain, private = map(median, zip(*pairs, strict=True))
    print(f"Ending 2 GiB: {plain:.2f} s plain, {private:.2f} s private, {private / plain:.2f}x")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, MEMAUDIT_HOME=name):
        clearing_on_free(Path(name))
    ending_a_session()


if __name__ == "__main__":
    main()
