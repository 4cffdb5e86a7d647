"""How fast `scan --decayed` is beside aeskeyfind, and that real data gives it nothing."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memaudit.capture.tools import require_tool
from memaudit.lab.guest import Guest
from memaudit.units import GIB, MIB
from tests.retention.decay import fade

REAL_SIZE = 4 * GIB
SEEDED_SIZE = 64 * MIB
REPEATS = 3
MEMAUDIT = [sys.executable, "-m", "memaudit"]


class Timing(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: int
    output: bytes


def timed(command: list[str | Path], home: Path) -> Timing:
    began = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as usage:
        # GNU time is small: a child of this process would inherit its peak memory.
        timer = [require_tool("time", "time"), "-q", "-f", "%U %S %M", "-o", usage.name]
        environment = os.environ | {"MEMAUDIT_HOME": str(home)}
        done = subprocess.run([*timer, *command], stdout=subprocess.PIPE, env=environment)
        user, system, peak_kib = map(float, usage.read().split())
    return Timing(time.monotonic() - began, user + system, int(peak_kib) << 10, done.stdout)


def real_data(folder: Path) -> Iterator[bytes]:
    """A booted guest's memory, then this machine's installed files, again if they run out."""
    with Guest() as guest:
        guest.output("memaudit --help")
        yield guest.dump(folder / "guest.elf").read_bytes()[4096:]
    while True:
        for path in Path("/usr").rglob("*"):
            with suppress(PermissionError):
                if path.is_file() and not path.is_symlink():
                    yield path.read_bytes()


def write_real_image(image: Path) -> None:
    with image.open("wb") as file:
        for part in real_data(image.parent):
            file.write(part)
            if file.tell() >= REAL_SIZE:
                break
        file.truncate(REAL_SIZE)


def show(title: str, image: Path, timing: Timing, outcome: str) -> None:
    speed = image.stat().st_size / timing.wall / 1e9
    print(
        f"{title}: {timing.wall:.2f} s, {speed:.2f} GB/s, {timing.cpu:.2f} s of CPU, "
        f"{timing.peak_bytes / MIB:.0f} MiB at most; {outcome}",
        flush=True,
    )


def measure(title: str, image: Path) -> Timing:
    command: list[str | Path] = [*MEMAUDIT, "scan", image, "--decayed", "--no-owners", "--json"]
    timing = min(timed(command, image.parent) for _ in range(REPEATS))
    result = json.loads(timing.output)
    found = [(each["recovered"], each["bit_error_rate"]) for each in result["needles"]]
    show(title, image, timing, f"{result['verdict']}, recovered and rate: {found}")
    return timing


def main() -> None:
    aeskeyfind = require_tool("aeskeyfind", "aeskeyfind")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        image = folder / "image"
        seed: list[str | Path] = [*MEMAUDIT, "seed", "-c", "stdout", "--size", str(SEEDED_SIZE)]
        stamps = timed(seed, folder).output
        write_real_image(image)
        measure("4 GiB of real data", image)
        for rate in (0.007, 0.06, 0.13, 0.3):
            decayed = fade(stamps, rate)
            with image.open("r+b") as file:
                file.seek(GIB + 13)
                file.write(decayed)
            ours = measure(f"With 64 MiB of stamps, {rate:.1%} flipped", image)
            if rate == 0.13:
                (folder / "solid").write_bytes(decayed * (GIB // SEEDED_SIZE))
                measure("1 GiB of nothing but those stamps", folder / "solid")
        theirs = timed([aeskeyfind, "-q", image], folder)
        show("aeskeyfind", image, theirs, f"{theirs.wall / ours.wall:.0f} times as long")


if __name__ == "__main__":
    main()
