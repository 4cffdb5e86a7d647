"""How fast `scan --decayed` is beside aeskeyfind, and that real data gives it nothing."""

import json
import os
import tempfile
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from unittest import mock

from benchmarks.measuring import MEMAUDIT, Run, best, measure, peak_private
from memaudit.linux.tools import require_tool
from memaudit.units import GIB, MIB
from tests.retention.decay import error_rate, fade

REAL_SIZE = 4 * GIB
SEEDED_SIZE = 64 * MIB
SCAN = MEMAUDIT, "scan", "--decayed", "--no-owners", "--json"


def write_real_data(image: Path) -> None:
    """This machine's installed files, again if they run out."""
    with image.open("wb") as file:
        for path in cycle(Path("/usr").rglob("*")):
            with suppress(PermissionError):
                if path.is_file() and not path.is_symlink():
                    file.write(path.read_bytes())
            if file.tell() >= REAL_SIZE:
                break
        file.truncate(REAL_SIZE)


def show(title: str, image: Path, run: Run, outcome: str) -> None:
    speed = image.stat().st_size / run.seconds / 1e9
    times = f"{run.seconds:.2f} s, {speed:.2f} GB/s, {run.cpu_seconds:.2f} s of CPU"
    print(f"{title}: {times}; {outcome}", flush=True)


def scan(title: str, image: Path) -> Run:
    run = best(*SCAN, image, repeats=2)
    result = json.loads(run.output)
    found = [
        f"{each['recovered']:,} recovered, {each['bit_error_rate']:.3%} flipped"
        for each in result["needles"]
    ]
    show(title, image, run, ", ".join([result["verdict"], *found]))
    return run


def main() -> None:
    aeskeyfind = require_tool("aeskeyfind", "aeskeyfind")
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, MEMAUDIT_HOME=name):
        image, solid = Path(name, "image"), Path(name, "solid")
        stamps = measure(MEMAUDIT, "seed", "-c", "stdout", "--size", SEEDED_SIZE).output
        write_real_data(image)
        scan("4 GiB of real data", image)
        for rate in (0.007, 0.06, 0.3, 0.13):
            decayed = fade(stamps, rate)
            with image.open("r+b") as file:
                file.seek(GIB + 13)
                file.write(decayed)
            ours = scan(f"With 64 MiB of stamps, {error_rate(stamps, decayed):.3%} flipped", image)
        solid.write_bytes(decayed * 4)
        scan("256 MiB of nothing but those stamps", solid)
        peaks = (f"{peak_private(*SCAN, each) / MIB:.0f} MiB" for each in (solid, image))
        print("Private memory for 256 MiB and for 4 GiB:", ", ".join(peaks), flush=True)
        theirs = measure(aeskeyfind, "-q", image)
        show("aeskeyfind", image, theirs, f"{theirs.seconds / ours.seconds:.0f} times as long")
